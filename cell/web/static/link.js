// Follows the cell. Listeners get each state, or null as soon as the daemon is lost.
import { signIn } from "./api.js";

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
  function reconnect() {
    clearTimeout(deadline);
    socket.onopen = socket.onmessage = socket.onclose = null;
    socket.close();
    publish(null);
    setTimeout(connect, RECONNECT_MS);
  }

  socket.onopen = ask;
  socket.onclose = async (event) => {
    if (event.code === SIGNED_OUT) {
      clearTimeout(deadline);
      publish(null);
      await signIn();
    }
    reconnect();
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
