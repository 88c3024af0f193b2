// An empty queue must not go on saying so. A full one stays still under the finger.
import { follow } from "./link.js";

let before = Infinity;
follow((live) => {
  const waiting = live?.counts?.awaiting_review ?? before;
  if (waiting > before) location.reload();
  before = waiting;
});
