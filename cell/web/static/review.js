import { attempt, call, toast } from "./api.js";
import { all, byId } from "./dom.js";
import { Labeller } from "./labeller.js";
import { Viewer } from "./viewer.js";

const viewer = new Viewer();
const reason = byId("reason");
const buttons = all("[data-decision]");
let labeller;

async function decide(decision) {
  if (!reason.value.trim()) {
    reason.focus();
    return toast("Give a reason first");
  }
  // One wrong key must not release a part whose defect was just confirmed.
  const against = all("[data-damning]").map((button) => button.dataset.reason);
  if (decision === "accept" && against.includes(reason.value.trim())) {
    return toast("That is a reason to reject. To accept the part, give another");
  }
  const { overrules, following } = byId("decision").dataset;
  for (const button of buttons) button.disabled = true;
  try {
    // If another reviewer was quicker, this decision will be refused, and their labels must stay.
    const { review } = await call("GET", viewer.path);
    if (!review || review.id === +overrules) await labeller?.settle(decision);
    await call("POST", `${viewer.path}/review`, { decision, reason: reason.value, overrules: +overrules || null });
  } catch (error) {
    for (const button of buttons) button.disabled = false;
    throw error;
  }
  location.assign(following);
}

for (const button of buttons) button.onclick = attempt(() => decide(button.dataset.decision));
for (const button of all("[data-reason]")) button.onclick = () => (reason.value = button.dataset.reason);

// A barcode scanner types too, and must not decide on a part. No person types this fast.
const QUIET_MS = 80;
let typedMs = -Infinity;

addEventListener("keydown", (event) => {
  if (event.key.length === 1) {
    const [previousMs, ownMs] = [typedMs, (typedMs = event.timeStamp)];
    const plain = !(event.ctrlKey || event.metaKey || event.altKey || event.repeat);
    const control = all("[data-key]").find((each) => each.dataset.key === event.key.toLowerCase());
    if (!control || !plain || ownMs - previousMs < QUIET_MS || event.target.matches("input, select")) return;
    setTimeout(() => typedMs === ownMs && control.click(), QUIET_MS);
  } else if (["Enter", "Escape"].includes(event.key) && event.target === reason) {
    reason.blur();
  }
});

if ((await viewer.load()) && byId("drawing")) labeller = new Labeller(viewer);
