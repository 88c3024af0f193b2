// The header of every page.
import { attempt, call } from "./api.js";
import { all, byId, say } from "./dom.js";
import { follow, stopByLink } from "./link.js";

byId("stop").onclick = attempt(() => {
  stopByLink();
  return call("POST", "/commands/stop");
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
