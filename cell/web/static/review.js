import { Decision } from "./decision.js";
import { all, byId } from "./dom.js";
import { Drafts } from "./drafts.js";
import { Labeller } from "./labeller.js";
import { Viewer } from "./viewer.js";

const viewer = new Viewer();
const main = document.querySelector("main");
const draftKey = byId("labelling")?.dataset.draft;
const drafts = draftKey ? new Drafts(viewer.path, draftKey) : null;
if (byId("decision")) new Decision(viewer.path, drafts);

addEventListener("beforeunload", (event) => drafts?.unsaved.length && event.preventDefault());

// A touch screen shows no scroll bar.
const summary = byId("summary");
const hintAtMore = () => {
  const hidden = summary.scrollHeight - summary.clientHeight;
  byId("more").hidden = hidden < 2;
  byId("more").textContent = summary.scrollTop < hidden - 2 ? "More ↓" : "Top ↑";
};
byId("more").onclick = () => {
  const atEnd = summary.scrollTop >= summary.scrollHeight - summary.clientHeight - 2;
  summary.scrollTop = atEnd ? 0 : summary.scrollTop + 0.8 * summary.clientHeight;
};
summary.onscroll = hintAtMore;
const sizes = new ResizeObserver(() => requestAnimationFrame(hintAtMore));
for (const node of [summary, ...summary.children]) sizes.observe(node);

// A barcode scanner types too, and must not decide on a part. No person types this fast.
const QUIET_MS = 80;
let typedMs = -Infinity;

addEventListener("keydown", (event) => {
  const plain = !(event.ctrlKey || event.metaKey || event.altKey);
  // A list keeps the focus after a choice, and would take these keys for another choice.
  if (plain && event.target.matches("select") && /^(\S|ArrowLeft|ArrowRight)$/u.test(event.key)) {
    event.preventDefault();
    if (event.key.startsWith("Arrow")) viewer.step(event.key === "ArrowLeft" ? -1 : 1);
  }
  if (event.key.length !== 1) return;
  const [previousMs, ownMs] = [typedMs, (typedMs = event.timeStamp)];
  const control = all("[data-key]").find((each) => each.dataset.key === event.key.toLowerCase());
  if (!control || !plain || event.repeat || ownMs - previousMs < QUIET_MS || event.target.matches("input")) return;
  setTimeout(() => typedMs === ownMs && !main.inert && control.click(), QUIET_MS);
});

if ((await viewer.load()) && drafts) new Labeller(viewer, drafts);
