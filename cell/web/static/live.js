import { attempt, call, request, signIn } from "./api.js";
import { showDemo } from "./demo.js";
import { all, byId, html, onChange, say, svg } from "./dom.js";
import { follow } from "./link.js";
import { showResult } from "./result.js";
import { describe, scopeOf, signalOf } from "./signal.js";

const DEFECTS_SHOWN = 3;
const PRESS_PATIENCE_MS = 6000;
let cell;

const showSignal = onChange(({ look, word, part_id: part, text, scope, advice, unjudged }) => {
  byId("signal").className = `signal ${look}`;
  byId("signal-shape").setAttribute("href", `#shape-${look}`);
  say("signal-word", word);
  say("signal-part", part);
  say("signal-text", text);
  say("signal-scope", scope);
  say("signal-advice", advice);
  say("unjudged", unjudged && `Not judged: ${unjudged}`);
  fitSignal();
});

function fitSignal() {
  const tile = byId("signal");
  tile.classList.remove("wordy");
  tile.classList.toggle("wordy", tile.scrollHeight > tile.clientHeight);
}

new ResizeObserver(fitSignal).observe(byId("signal"));

const showProgress = onChange((part) => {
  byId("progress").hidden = !part;
  if (!part) return;
  const step = (_, n) =>
    html("i", { class: n < part.inspected ? "inspected" : n < part.captured ? "captured" : "" });
  byId("steps").replaceChildren(...Array.from({ length: part.views }, step));
  say("progress-text", `View ${Math.min(part.captured + 1, part.views)} of ${part.views}`);
});

const showPicture = onChange(({ resultOf = null, source, absence }) => {
  const picture = byId("picture");
  byId("result").hidden = resultOf === null;
  byId("frame").hidden = resultOf !== null;
  showResult(byId("result"), resultOf);
  // One part's frame must not linger under another's name while the next one loads.
  if (!source) picture.hidden = true;
  picture.onload = source ? () => (picture.hidden = false) : null;
  picture.onerror = () => (picture.hidden = true);
  if (source) picture.src = source;
  say("no-picture", absence);
});

function pictureOf({ part, last, turn, wanted_part: wantedPart, models }) {
  if (models.batch) return { absence: `The cell is taking ${models.batch.title}, for ${models.batch.actor}` };
  if (wantedPart) return { absence: "The reference parts are being checked" };
  if (part?.inspected) return { source: `/api/live/frame?${new URLSearchParams({ turn, view: part.inspected })}` };
  if (part) return { absence: "Waiting for the first view" };
  return last ? { resultOf: last.id } : { absence: "No part since the cell started" };
}

const showLast = onChange(({ last, current, truth }) => {
  byId("last").hidden = !last;
  if (!last) return;
  byId("last").href = `/parts/${last.id}`;
  const shape = svg("svg", { class: "shape" }, svg("use", { href: `#shape-${last.verdict}` }));
  byId("last-verdict").replaceChildren(html("span", { class: `badge ${last.verdict}` }, shape, last.verdict));
  const facts = [
    `${current ? "This" : "Previous"} part`,
    last.finished_at.slice(11, 19),
    last.cycle_s && `${last.cycle_s.toFixed(1)} s`,
    truth && `planted: ${truth.join(", ").replaceAll("_", " ") || "nothing beyond its limit"}`,
  ];
  say("last-title", facts.filter(Boolean).join(" · "));
  say("last-part", last.part_id);
  byId("defects").classList.toggle("several", last.defect_count > 1);
  const more = last.defect_count - DEFECTS_SHOWN;
  byId("defects").replaceChildren(
    ...last.defects.slice(0, DEFECTS_SHOWN).map((each) => html("b", { class: `standing ${each.verdict}` }, describe(each))),
    ...(more > 0 ? [`and ${more} more`] : []),
    ...last.tolerated.slice(0, last.verdict === "OK" ? 1 : 0).map((each) => `Within limits: ${describe(each)}`),
  );
  const unlisted = last.exclusion_count - last.exclusions.length;
  const listed = last.exclusions.map(({ name, because }) => `${name} (${because})`).join("; ");
  const exclusions = listed && `Not inspected: ${listed}${unlisted ? `; and ${unlisted} more` : ""}`;
  say("exclusions", [scopeOf(last), exclusions].filter(Boolean).join(". "));
});

const showCounts = onChange((counts) => {
  const share = counts?.first_pass_yield;
  say("shift", counts ? `Yield since ${counts.since.slice(11, 16)}` : "Yield");
  say("yield", share == null ? "–" : `${(100 * share).toFixed(1)}%`);
  for (const verdict of ["OK", "REVIEW", "NOK", "ERROR"]) {
    say(`count-${verdict}`, counts?.totals[verdict.toLowerCase()] ?? "–");
  }
});

const showHealth = onChange((health) => {
  const item = ({ name, level, text }) => {
    const needsWords = ["warning", "bad"].includes(level) || ["Disk", "Door"].includes(name);
    return html("li", { class: level }, needsWords ? `${name}: ${text}` : name);
  };
  byId("health").replaceChildren(...health.map(item));
  byId("health-in-full").replaceChildren(...health.flatMap(({ name, text }) => [html("dt", {}, name), html("dd", {}, text)]));
});

const showReasons = onChange((reasons) => byId("reasons").replaceChildren(...reasons.map((text) => html("p", {}, text))));

const showRecipes = onChange(({ recipe, recipes }) =>
  byId("recipe").replaceChildren(...recipes.map((name) => new Option(name, name, false, name === recipe))),
);

function showControls() {
  const halted = ["Stopped", "Aborted"].includes(cell?.state);
  byId("recipe").disabled = !cell || cell.recipe_refusal !== null;
  byId("reset").disabled = !(halted || cell?.hold);
  byId("start").disabled = !["Idle", "Held"].includes(cell?.state);
  if (!cell) return;
  byId("reset").hidden = byId("start").hidden = !cell.allow_start;
  showRecipes({ recipe: cell.recipe, recipes: cell.recipes });
}

// These controls keep no focus, or a barcode scanner's keys or a held Enter would work them again.
for (const command of ["reset", "start"]) {
  byId(command).onclick = attempt(() => {
    byId(command).blur();
    return press(command);
  });
}

// After signing in, a person looks at the cell and presses again. Nothing starts by itself.
async function press(command) {
  const seen = { turn: cell.turn, stamp_s: cell.stamp_s };
  try {
    await request("POST", `/commands/${command}`, seen, { signal: AbortSignal.timeout(PRESS_PATIENCE_MS) });
  } catch (error) {
    if (error.status !== 401) throw error;
    signIn();
  }
}

for (const name of ["demo", "details"]) {
  byId(`open-${name}`).onclick = () => {
    const wasOpen = byId(name).open;
    for (const dialog of all("main dialog")) dialog.close();
    if (!wasOpen) byId(name).show();
  };
}

byId("recipe").onchange = attempt(({ target }) => {
  const recipe = target.value;
  target.blur();
  target.value = cell.recipe; // The list shows only what the cell has confirmed.
  return call("PUT", "/recipe", { recipe });
});

follow((live) => {
  cell = live?.cell;
  // First, since the tile's words are fitted into the room that it leaves.
  showProgress(cell?.fault ? null : cell?.part);
  showSignal(signalOf(cell));
  showControls();
  showLast({ last: cell?.last, current: cell?.last_is_current, truth: cell?.demo?.truth });
  showPicture(cell ? pictureOf(cell) : { absence: "Waiting for the cell" });
  if (!cell) return;
  showCounts(live.counts);
  showHealth(cell.health);
  showReasons([...cell.tile.details, cell.recipe_refusal].filter(Boolean));
  showDemo(cell.demo);
});
