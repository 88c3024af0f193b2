// The header of every page.
import { attempt, call, toast } from "./api.js";
import { all, byId, say } from "./dom.js";
import { follow, stopByLink } from "./link.js";

const UNCONFIRMED_MS = 1500;

byId("stop").onclick = attempt(() => {
  stopByLink();
  // With a cut cable the request neither fails nor ends for minutes.
  const warning = setTimeout(toast, UNCONFIRMED_MS, "The stop is not confirmed. Use the buttons on the cell");
  return call("POST", "/commands/stop").finally(() => clearTimeout(warning));
});

follow((live) => {
  const cell = live?.cell;
  document.body.classList.toggle("is-lost", !live);
  say("state", cell?.state ?? "No connection");
  byId("state").classList.toggle("alarm", !live || cell.fault !== null);
  // The cell's clock and zone, not the browser's.
  say("clock", cell?.time.slice(0, 19).replace("T", " "));
  if (!live) return;
  say("provenance", cell.provenance === "real" ? "" : cell.provenance);
  say("waiting", live.counts?.awaiting_review || "");
});

for (const form of all("form[data-submit-on-change]")) {
  form.onchange = ({ target }) => {
    // A date changes with each digit that is typed into its year.
    if (target.type !== "date" || !target.value.startsWith("0")) form.submit();
  };
}
