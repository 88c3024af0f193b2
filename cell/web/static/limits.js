// The Limits page: edit, try on stored parts, save as a version, qualify, and put to use.
import { attempt, call, fields, Refusal, request, showRefusal, toast } from "./api.js";
import { all, byId, html, onChange, say } from "./dom.js";
import { hasEnded, jobView, watchJob } from "./jobs.js";
import { Editor, mistakeText } from "./limits-editor.js";
import { changeTable, flipList, labelTable, moment, note, versionTable } from "./limits-lists.js";
import { same, Sheet } from "./limits-sheet.js";
import { follow } from "./link.js";

const CHECK_AFTER_MS = 500;
const { recipe } = byId("limits").dataset;
const address = `/recipes/${recipe}/limits`;
const sheet = new Sheet(recipe);
const editor = new Editor(sheet, address, edited);
let state, labels, trial, checkTimer;
/** The cell's word on the sheet as it is now, or null. */
let checked = null;
let edits = 0;
let loads = 0;
let saving = false;
let cellWarnings = [];

function goTo(step) {
  history.replaceState(null, "", `#${step}`);
  for (const each of all(".step")) each.hidden = each.id !== `step-${step}`;
  for (const button of all("[data-step]")) button.ariaPressed = button.dataset.step === step;
  if (step === "save" && !checked) check(call).catch(showRefusal);
}

function edited() {
  edits += 1;
  checked = null;
  clearTimeout(checkTimer);
  // Quietly: nobody is asked for a password in the middle of a number.
  const quietly = async (...what) => (await request(...what)).json();
  checkTimer = setTimeout(() => check(quietly).catch((error) => error instanceof Refusal || reportError(error)), CHECK_AFTER_MS);
  showStanding();
  showChecked();
}

async function check(ask) {
  clearTimeout(checkTimer);
  await editor.settled;
  const asked = edits;
  const answer = await ask("POST", `${address}/check`, { sheet: sheet.faces });
  if (asked !== edits) return;
  checked = answer;
  editor.showMistakes(checked.mistakes);
  showChecked();
}

/** Takes what is stored now, and keeps the edits on top of it. `sent` is a sheet that was just saved. */
async function load(sent) {
  const number = ++loads;
  const now = await call("GET", address);
  if (number !== loads || (saving && !sent)) return;
  const isOvertaken = !sent && sheet.isEdited && !same(sheet.base, now.sheet);
  const isNew = sent || now.stamp !== state?.stamp;
  const isFirst = !state;
  state = now;
  if (isNew) {
    const clashes = sheet.rebase(state, sent);
    const [last] = state.versions;
    const who = last && [state.pending, state.in_file].includes(last.number) ? `${last.actor} has saved version ${last.number}` : "The recipe has changed";
    const both = clashes.length ? ` Yours replace theirs at: ${clashes.join("; ")}.` : "";
    if (isOvertaken) say("notice", `${who} meanwhile. Your changes are kept on top of that, and are not saved yet.${both}`);
    if (!isFirst) editor.refresh();
    edited();
  }
  showStanding();
  showNewest();
  byId("versions").replaceChildren(versionTable(state, goBack));
}

function showStanding() {
  const { pending, in_file: inFile, standing } = state;
  const name = inFile ? `version ${inFile}` : "the recipe's limits";
  const [tone, text] = sheet.isEdited
    ? ["warning", "Not saved"]
    : pending
      ? ["warning", `Version ${pending} is saved, and not in use`]
      : standing.running
        ? ["good", `The cell runs ${name}`]
        : ["warning", `The cell does not run ${name} yet`];
  byId("standing").className = `grow standing ${tone}`;
  say("standing", text);
  byId("discard").hidden = byId("unsaved").hidden = !sheet.isEdited;
  byId("use").disabled = sheet.isEdited || standing.refusal !== null;
  byId("saving").querySelector("button").disabled = !sheet.isEdited;
}

function showChecked() {
  const mistakes = new Set(checked?.mistakes.map(mistakeText));
  byId("findings").replaceChildren(...[...mistakes].map((text) => note("bad", text)), ...(checked?.cautions ?? []).map((text) => note("warning", text)));
  const nothing = note("muted", checked ? "These are the limits in the recipe." : "Not checked yet.");
  byId("changes").replaceChildren(mistakes.size ? "" : checked?.changes.length ? changeTable(checked.changes) : nothing);
  if (!trial || !hasEnded(trial)) return byId("flips").replaceChildren();
  // A result says nothing of any other limits.
  const holds = trial.result && same(trial.result.fingerprint, checked?.fingerprint);
  byId("trial").replaceChildren(holds || !trial.result ? jobView(trial).node : note("muted", "These limits have not been tried."));
  byId("flips").replaceChildren(...(holds ? flipList(trial.result) : []));
}

function showNewest() {
  const { pending, standing } = state;
  const version = state.versions.find(({ number }) => number === (pending ?? state.in_file));
  say("newest", version ? `Version ${version.number}` : "The limits in the recipe");
  const byline = version && !version.found ? note("muted", `Saved by ${version.actor}, ${moment(version.time)}`) : "";
  byId("newest-changes").replaceChildren(...(version ? [html("p", {}, version.reason), byline, changeTable(version.changes, version.more_changes)] : []));
  byId("use").hidden = !pending && (standing.running || !standing.has_bundle);
  byId("outlook").replaceChildren(...outlook(standing, pending));
  byId("qualification").replaceChildren(...qualification(standing));
  byId("qualifying").hidden = !(standing.unqualified && standing.known_parts?.length);
  byId("vouching").hidden = !standing.needs_vouching;
  showLabels(standing.known_parts && [standing.code, standing.needs_confirming, standing.known_parts]);
}

// Only when they change, so that a person's ticks stay.
const showLabels = onChange((given) => {
  labels = given && labelTable(state.standing, Object.keys(state.kinds));
  byId("known-parts").replaceChildren(labels?.node ?? "");
});

function outlook({ running, refusal, has_bundle: hasBundle, must_qualify: must, unqualified, unchecked }, pending) {
  if (!hasBundle) return [note("warning", "This recipe has no bundle yet. The cell takes the recipe's limits with its first one.")];
  if (running && !pending) return [note("good", "The cell judges by these limits.")];
  if (refusal) return [note("bad", `${refusal}.`)];
  const next = pending ? "The cell takes them between two parts." : "The recipe has these limits, but the cell has not taken them yet.";
  return [
    note("muted", next),
    ...(pending ? [] : cellWarnings.map((text) => note("warning", text))),
    must && unqualified ? note("warning", "This recipe takes no part until it is qualified.") : "",
    must && unchecked ? note("warning", "New limits need the reference parts to be run before the next part.") : "",
  ];
}

function qualification({ must_qualify: must, unqualified, known_parts: parts, needs_confirming: confirming, failure }) {
  if (!unqualified) return [note("good", "These limits are qualified.")];
  const models = html("a", { href: `/models?recipe=${recipe}` }, "Models");
  const how = !parts?.length
    ? ["No stored frames can qualify them. Run the known parts on the ", models, " page."]
    : [confirming ? "Judge each known part by the new limits: a good one may now be defective, or the reverse." : "The known parts' stored frames are judged again."];
  const why = failure ? `These limits failed their qualification: ${failure}.` : "These limits are not qualified.";
  return [note(must ? "warning" : "unknown", must ? why : `${why} This cell does not require it.`), note("muted", ...how)];
}

/** A change that another has overtaken is refused, and the page then catches up. */
async function change(path, body) {
  try {
    return await call("POST", `${address}/${path}`, { ...body, stamp: sheet.stamp });
  } catch (error) {
    saving = false;
    if (error.status === 409) await load();
    throw error;
  }
}

const goBack = (number) =>
  attempt(async () => {
    if (sheet.isEdited) throw new Refusal("Save or discard your changes first");
    sheet.replace((await call("GET", `${address}/versions/${number}`)).sheet);
    if (!sheet.isEdited) throw new Refusal(`Version ${number} has the same limits as the newest`);
    byId("saving").elements.reason.value = `Back to version ${number}`;
    editor.refresh();
    edited();
    goTo("save");
  });

async function watchTrial(job) {
  trial = job;
  showChecked();
  trial = await watchJob(job, byId("trial"));
  showChecked();
}

async function watchChange(job, place) {
  const ended = await watchJob(job, byId(place));
  if (place === "use-job" && ended.state === "done") byId(place).replaceChildren();
  if (ended.result?.candidates_tried) {
    const picture = html("a", { href: `/api/jobs/${ended.id}/files/${ended.result.files[0]}`, download: "" }, "Its report");
    byId(place).append(note("muted", `Setups tried on these frames: ${ended.result.candidates_tried}. The bounds allow for one try. `, picture));
  }
  await load();
}

for (const button of all("[data-step]")) button.onclick = () => goTo(button.dataset.step);

byId("discard").onclick = attempt(async () => {
  await editor.settled;
  sheet.replace(sheet.base);
  say("notice", "");
  editor.refresh();
  edited();
});

byId("trying").onsubmit = attempt(async ({ target }) => {
  await check(call);
  await watchTrial(await call("POST", `${address}/preview`, { sheet: sheet.faces, parts: Number(fields(target).parts) }));
});

byId("saving").onsubmit = attempt(async ({ target }) => {
  await editor.settled;
  const sent = structuredClone(sheet.faces);
  saving = true;
  try {
    const { number } = await change("versions", { sheet: sent, reason: fields(target).reason });
    toast(`Saved as version ${number}`);
    say("notice", "");
    target.reset();
    byId("replay").replaceChildren();
    await load(sent);
  } finally {
    saving = false;
  }
  if (!sheet.isEdited) goTo("use");
});

byId("qualifying").onsubmit = attempt(async ({ target }) => {
  await watchChange(await change("qualify", { parts: labels.read(), unseen: target.elements.unseen.checked }), "replay");
});
byId("use").onclick = attempt(async () => watchChange(await change("use"), "use-job"));

await attempt(async () => {
  const [shape, jobs] = await Promise.all([call("GET", `${address}/shape`), call("GET", `/jobs?recipe=${recipe}`), load()]).catch((error) => {
    say("notice", error.message);
    throw error;
  });
  if (!shape.sides.length) return goTo("none");
  editor.open(state, shape);
  byId("steps").hidden = false;
  goTo(all("[data-step]").find(({ dataset }) => `#${dataset.step}` === location.hash)?.dataset.step ?? "edit");

  const tried = jobs.find(({ kind }) => kind === "limits-preview");
  if (tried && (tried.result || !hasEnded(tried))) watchTrial(tried).catch(showRefusal);
  for (const [kind, place] of [["replay", "replay"], ["limits-use", "use-job"]]) {
    const job = jobs.find((each) => each.kind === kind && !hasEnded(each));
    if (job) watchChange(job, place).catch(showRefusal);
  }
  const reload = onChange(([, warnings]) => ((cellWarnings = warnings), load().catch(showRefusal)));
  const warningsOf = ({ health }) => health.filter(({ name }) => name === "Warning").map(({ text }) => text);
  follow((live) => live && reload([live.cell.setups[recipe], warningsOf(live.cell), live.cell.camera]));
})();
