import { attempt, call, toast } from "./api.js";
import { all, byId } from "./dom.js";
import { Drafts } from "./drafts.js";
import { Labeller } from "./labeller.js";
import { Viewer } from "./viewer.js";

const viewer = new Viewer();
const reason = byId("reason");
const main = document.querySelector("main");
const draftKey = byId("labelling")?.dataset.draft;
const drafts = draftKey ? new Drafts(viewer.path, draftKey) : null;

// Signing in leads back here, where the draft is taken up again.
let signingIn = false;
addEventListener("signedout", () => (signingIn = true));
addEventListener("beforeunload", (event) => !signingIn && drafts?.unsaved.length && event.preventDefault());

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
  // What was drawn from now on would miss the save.
  main.inert = true;
  try {
    // If another reviewer was quicker, this decision will be refused, and their labels must stay.
    const { review } = await call("GET", viewer.path);
    if (!review || review.id === +overrules) await drafts?.save(decision);
    await call("POST", `${viewer.path}/review`, { decision, reason: reason.value, overrules: +overrules || null });
  } catch (error) {
    main.inert = false;
    throw error;
  }
  location.assign(following);
}

for (const button of all("[data-decision]")) button.onclick = attempt(() => decide(button.dataset.decision));
for (const button of all("[data-reason]")) button.onclick = () => (reason.value = button.dataset.reason);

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
  if (event.key.length === 1) {
    const [previousMs, ownMs] = [typedMs, (typedMs = event.timeStamp)];
    const control = all("[data-key]").find((each) => each.dataset.key === event.key.toLowerCase());
    if (!control || !plain || event.repeat || ownMs - previousMs < QUIET_MS || event.target.matches("input")) return;
    setTimeout(() => typedMs === ownMs && !main.inert && control.click(), QUIET_MS);
  } else if (["Enter", "Escape"].includes(event.key) && event.target === reason) {
    reason.blur();
  }
});

if ((await viewer.load()) && drafts) new Labeller(viewer, drafts);
