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

export async function call(method, path, body) {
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
  const answer = await response.json().catch(() => null);
  if (!response.ok) throw new Refusal(answer?.detail ?? response.statusText, response.status);
  return answer;
}

export function goToSignIn() {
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
