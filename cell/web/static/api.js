// Every request of every page. A control's handler is `attempt(() => call(...))`.
import { say } from "./dom.js";
import { askToSignIn } from "./sign-in-panel.js";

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

/** One request, and no more. A Blob goes as it is, and any other body as JSON. */
export async function request(method, path, body, { signal, keepalive } = {}) {
  const isFile = body instanceof Blob;
  let response;
  try {
    response = await fetch(`/api${path}`, {
      method,
      headers: { "X-Cell-Station": "1", "Content-Type": isFile ? "application/octet-stream" : "application/json" },
      body: isFile ? body : JSON.stringify(body),
      signal,
      keepalive,
    });
  } catch {
    throw new Refusal(`The cell does not answer${method === "GET" ? "" : ", so this may not have been done"}`);
  }
  if (!response.ok) throw new Refusal((await contentOf(response))?.detail ?? response.statusText, response.status);
  return response;
}

/** Asks for a name and password over the page, which keeps its work. Resolves to whether somebody signed in. */
export const signIn = () => askToSignIn((proof) => request("POST", "/session", proof));

/** A request that outlasts the end of a session: it is sent again once the person has signed in. */
export async function send(method, path, body) {
  try {
    return await request(method, path, body);
  } catch (error) {
    if (error.status !== 401) throw error;
    if (!(await signIn())) throw new Refusal("Not done, since nobody is signed in", 401);
    return request(method, path, body);
  }
}

export const call = async (method, path, body) => contentOf(await send(method, path, body));

export function showRefusal(error) {
  if (!(error instanceof Refusal)) throw error;
  toast(error.message);
}

// Not `disabled`, which belongs to the page, and would take the focus away.
function setBusy(control, busy) {
  const buttons = control.matches("form") ? [...control.elements].filter(({ type }) => type === "submit") : [control];
  control.ariaBusy = busy ? "true" : null;
  for (const button of buttons) button.ariaDisabled = control.ariaBusy;
}

/** An event handler that shows why its action was refused. Until that ends, its button or form takes no second press. */
export const attempt = (action) => async (event) => {
  if (event?.type === "submit") event.preventDefault();
  const pressed = ["click", "submit"].includes(event?.type) && event.currentTarget;
  const control = pressed?.matches?.("button, form") ? pressed : null;
  if (control?.ariaBusy) return;
  if (control) setBusy(control, true);
  try {
    await action(event);
  } catch (error) {
    showRefusal(error);
  } finally {
    if (control) setBusy(control, false);
  }
};

export const fields = (form) => Object.fromEntries(new FormData(form));
