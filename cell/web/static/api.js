import { say } from "./dom.js";

const TOAST_MS = 6000;
let toastTimer;

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function toast(text) {
  say("toast", text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => say("toast", ""), TOAST_MS);
}

const contentOf = (response) => response.json().catch(() => null);

export const call = async (method, path, body) => contentOf(await send(method, path, body));

export async function send(method, path, body) {
  let response;
  try {
    response = await fetch(`/api${path}`, {
      method,
      headers: { "X-Cell-Station": "1", "Content-Type": "application/json" },
      body: JSON.stringify(body),
    });
  } catch {
    throw new Refusal("The cell does not answer. Use its own buttons");
  }
  if (!response.ok) throw new Refusal((await contentOf(response))?.detail ?? response.statusText, response.status);
  return response;
}

export function goToSignIn() {
  dispatchEvent(new Event("signedout"));
  location.assign(`/sign-in?${new URLSearchParams({ next: location.pathname + location.search })}`);
}

/** An event handler that shows why its action was refused. */
export const attempt = (action) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  try {
    await action(event);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    toast(error.message);
    if (error.status === 401) goToSignIn();
  }
};

export const fields = (form) => Object.fromEntries(new FormData(form));
