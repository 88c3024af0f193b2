// Follows the cell. Listeners get each state, or null as soon as the daemon is lost.
import { request, signIn } from "./api.js";

const PATIENCE_MS = 1500;
const RECONNECT_MS = 700;
const GIVE_UP_MS = 10000;
const SIGNED_OUT = 4401;
const listeners = [];
let latest;
let current;
let silence = setTimeout(publish, PATIENCE_MS, null);

function publish(live) {
  latest = live;
  clearTimeout(silence);
  if (live) silence = setTimeout(publish, PATIENCE_MS, null);
  for (const listener of listeners) listener(live);
}

export function follow(listener) {
  listeners.push(listener);
  if (latest !== undefined) listener(latest);
}

/** A browser opens only six connections, so a request may have to queue behind pictures. */
export function stopByLink() {
  if (current?.readyState === WebSocket.OPEN) current.send("stop");
}

/** This browser may not even look. The page stays beneath the panel, with its work. */
async function unlock() {
  // The link keeps the cookie that it began with, and the browser may have a newer one.
  if (await request("GET", "/session").then(() => true, () => false)) return;
  document.body.classList.add("is-locked");
  publish(null);
  await signIn();
  document.body.classList.remove("is-locked");
}

function connect() {
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}/api/live`);
  current = socket;
  let askedMs;
  let deadline = setTimeout(reconnect, GIVE_UP_MS);

  function ask() {
    askedMs = Date.now();
    socket.send("next");
    clearTimeout(deadline);
    deadline = setTimeout(reconnect, GIVE_UP_MS);
  }

  // A cut cable gives no close event for minutes, so this waits for none.
  function hangUp() {
    clearTimeout(deadline);
    removeEventListener("signedin", renew);
    socket.onopen = socket.onmessage = socket.onclose = null;
    socket.close();
  }

  function reconnect() {
    hangUp();
    publish(null);
    setTimeout(connect, RECONNECT_MS);
  }

  // So that a stop by this link bears the new name.
  function renew() {
    hangUp();
    connect();
  }

  addEventListener("signedin", renew);
  socket.onopen = ask;
  socket.onclose = ({ code }) => {
    if (code !== SIGNED_OUT) return reconnect();
    hangUp();
    unlock().then(connect);
  };
  socket.onmessage = (event) => {
    // An answer that lay in a buffer, while this page or the network slept, is no longer true.
    const fresh = Date.now() - askedMs < PATIENCE_MS;
    ask();
    publish(fresh ? JSON.parse(event.data) : null);
  };
}

if ("follows" in document.body.dataset) connect();
else clearTimeout(silence);
