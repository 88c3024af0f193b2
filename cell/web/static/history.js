// A scanner types like a keyboard, wherever the focus is. Each scan replaces the one before.
import { byId } from "./dom.js";

const part = byId("part");
part.select();

addEventListener("keydown", ({ key, target, ctrlKey, metaKey, altKey }) => {
  if (!/^\S$/u.test(key) || ctrlKey || metaKey || altKey || target.matches("input")) return;
  part.focus();
  part.select();
});
