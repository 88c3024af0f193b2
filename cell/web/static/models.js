import { showActivity } from "./activity.js";
import { attempt, call, fields, Refusal, request } from "./api.js";
import { bundleTable, nameOf, standingOf } from "./bundle-table.js";
import { all, byId, html, onChange, say } from "./dom.js";
import { KnownParts } from "./known-parts.js";
import { follow } from "./link.js";

const PIECE_BYTES = 1_900_000;
const recipe = byId("subject").dataset.recipe;
const base = `/models/${encodeURIComponent(recipe)}`;
const knownParts = new KnownParts(byId("known-parts"));
const unticked = new Set();
const ownJobs = new Set();
let overview, chosenSha, models;
let asked = 0;

const withRole = (role) => overview.bundles.find((each) => each.role === role);
const chosen = () => overview?.bundles.find((each) => each.sha256 === chosenSha);
const tickedParts = () => overview.good_parts.map((each) => each.part_id).filter((id) => !unticked.has(id));

/** Shows a refusal in the step's own card, where it stays long enough to be read. */
const step = (card, action) =>
  attempt(async (event) => {
    for (const each of all(".problem")) each.hidden = true;
    try {
      await action(event);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      const problem = byId(card).querySelector(".problem");
      [problem.textContent, problem.hidden] = [error.message, false];
      problem.scrollIntoView({ block: "nearest" });
      await refresh();
    }
  });

async function startJob(path, body) {
  ownJobs.add((await call("POST", base + path, body)).id);
  await pollJobs();
}

async function refresh() {
  const number = ++asked;
  try {
    const found = await (await request("GET", base)).json();
    if (number !== asked) return;
    overview = found;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    byId("standing").className = "standing bad";
    return say("standing", error.message);
  }
  if (!chosen()) choose((withRole("candidate") ?? overview.bundles[0])?.sha256);
  draw();
}

/** What a person vouched for or accepted was of one bundle. */
function choose(sha256) {
  chosenSha = sha256;
  byId("unseen").checked = byId("unqualified").firstChild.checked = false;
}

const showGoodParts = onChange((parts) => {
  const most = Number(byId("make").dataset.most);
  for (const { part_id: id } of parts.slice(0, -most)) unticked.add(id);
  const tile = ({ id, part_id: partId, time, face }) => {
    const tick = html("input", { type: "checkbox" });
    tick.checked = !unticked.has(partId);
    tick.onchange = () => {
      unticked[tick.checked ? "delete" : "add"](partId);
      draw();
    };
    const picture = face ? [html("img", { src: `/api/good-parts/${id}/picture`, alt: "", loading: "lazy" })] : [];
    return html("label", { class: "check" }, tick, ...picture, html("span", { class: "part-id" }, partId, html("small", {}, time.slice(0, 16).replace("T", " "))));
  };
  byId("good-parts").replaceChildren(...parts.map(tile));
});

const showChoices = onChange((bundles) => {
  const options = () => bundles.map((each) => new Option(`${nameOf(each)}: ${each.title}`, each.sha256));
  const start = byId("learn").elements.start;
  const before = start.value;
  const usual = bundles[0]?.role === "active" ? "The active bundle's" : "The demo's";
  start.replaceChildren(new Option(usual, ""), ...options().filter((_, n) => bundles[n].role !== "active"));
  start.value = bundles.some((each) => each.sha256 === before && each.role !== "active") ? before : "";
  byId("bundle").replaceChildren(...options());
});

const showTable = onChange((bundles) => byId("figures").replaceChildren(...bundleTable(bundles)));

const showReports = onChange((reports) => {
  byId("reports").hidden = !reports.length;
  const frame = ({ name, sha256 }) =>
    html("figure", {}, html("figcaption", {}, name), html("iframe", { src: `/api${base}/bundles/${sha256}/report`, title: name, loading: "lazy" }));
  byId("reports").lastChild.replaceChildren(...reports.map(frame));
});

const showList = onChange((rows) => knownParts.isEdited || knownParts.fill(rows));

function showStanding() {
  const active = withRole("active");
  const { text, tone } = active ? standingOf(active) : { text: "It takes no production part without one", tone: "warning" };
  const inUse = models?.in_use[recipe];
  const waits = models && active && !active.unfit && inUse !== active.sha256;
  say("in-use", !active ? "No active bundle" : nameOf(active) + (waits ? `. The cell still runs ${inUse?.slice(0, 12) ?? "none"}` : ""));
  byId("standing").className = `standing ${tone}`;
  say("standing", [text, models?.refused[recipe]].filter(Boolean).join(". "));
  byId("show-previous").hidden = !withRole("previous");
}

function showChange(bundle) {
  const canChange = bundle && bundle.role !== "active" && !bundle.unfit;
  const lack = bundle && (bundle.unfit ?? bundle.unqualified);
  const text = !bundle ? "There is no bundle to activate"
    : bundle.role === "active" ? `${nameOf(bundle)} is chosen above. Choose another to change over`
    : `${nameOf(bundle)}: ${lack ?? "qualified. The cell changes over between two parts"}`;
  say("change-text", text);
  byId("unqualified").hidden = !(canChange && bundle.unqualified);
  say("activate", bundle?.role === "previous" ? "Roll back" : "Activate");
  byId("activate").disabled = !canChange || Boolean(bundle.unqualified && !byId("unqualified").firstChild.checked);
}

function draw() {
  const { bundles, criteria, can_train: canTrain } = overview;
  const bundle = chosen();
  const shown = [...new Set([bundle, withRole("active")])].filter(Boolean);
  showStanding();
  showGoodParts(overview.good_parts);
  showChoices(bundles.map(({ sha256, role, title }) => ({ sha256, role, title })));
  byId("no-training").hidden = canTrain;
  for (const each of all(".trains")) each.hidden = !canTrain;
  say("learn-button", `Learn from ${tickedParts().length || ""} good parts`);
  byId("learn-button").disabled = tickedParts().length < Number(byId("make").dataset.fewest);
  byId("bundle").value = chosenSha;
  byId("bundle").hidden = !bundle;
  byId("remove").hidden = bundle?.role !== "candidate";
  byId("shadow").hidden = !bundle || bundle.role === "active";
  showTable(shown);
  showReports(shown.filter((each) => each.has_report).map((each) => ({ name: nameOf(each), sha256: each.sha256 })));
  say("qualify-subject", bundle && nameOf(bundle));
  const confirming = overview.confirmation ? " The limits are new: judge each part by them, correct its label, and confirm it." : "";
  say("criteria", `At least ${criteria.min_parts} good and ${criteria.min_parts} defective parts, run ${criteria.runs} times each. One miss fails.${confirming}`);
  showList(overview.known_parts);
  knownParts.askToConfirm(overview.confirmation);
  byId("no-frames").hidden = overview.replayable;
  byId("replay").disabled = !bundle || !overview.replayable;
  byId("run-known").disabled = !bundle;
  byId(overview.replayable ? "replay" : "run-known").classList.add("primary");
  byId(overview.replayable ? "run-known" : "replay").classList.remove("primary");
  showChange(bundle);
}

async function upload(file) {
  const bar = byId("upload-bar");
  [bar.value, bar.hidden, byId("choose-bundle").disabled] = [0, false, true];
  try {
    const { token } = await call("POST", `${base}/uploads`, { size_bytes: file.size });
    for (let offset = 0; offset < file.size; offset += PIECE_BYTES) {
      await call("PUT", `/uploads/${token}?offset=${offset}`, file.slice(offset, offset + PIECE_BYTES));
      bar.value = (offset + PIECE_BYTES) / file.size;
    }
    await startJob(`/uploads/${token}`);
  } finally {
    [bar.hidden, byId("choose-bundle").disabled] = [true, false];
  }
}

/** The field is emptied, so that the same file can be chosen again. */
function onFile(button, field, card, take) {
  byId(button).onclick = () => byId(field).click();
  byId(field).onchange = step(card, async ({ target }) => {
    const [file] = target.files;
    try {
      if (file) await take(file);
    } finally {
      target.value = "";
    }
  });
}

const qualification = () => ({ bundle: chosenSha, parts: knownParts.rows(), unseen: byId("unseen").checked });

byId("take").onsubmit = step("good", ({ target }) => call("POST", `${base}/good-parts`, { count: Number(fields(target).count) }));
byId("learn").onsubmit = step("make", ({ target }) => {
  const { minutes, start, with_reviews: withReviews } = fields(target);
  return startJob("/learn", { parts: tickedParts(), minutes: Number(minutes), start: start || null, with_reviews: Boolean(withReviews) });
});
byId("train").onclick = step("make", () => startJob("/train", { minutes: Number(fields(byId("learn")).minutes) }));
byId("export").onclick = step("elsewhere", () => startJob("/export"));
onFile("choose-bundle", "bundle-file", "elsewhere", upload);
onFile("choose-list", "list-file", "qualify", async (file) => {
  knownParts.fill(await call("POST", "/known-parts", file));
  knownParts.isEdited = true;
});
byId("add-row").onclick = () => knownParts.add();
byId("replay").onclick = step("qualify", () => startJob("/replay", qualification()));
byId("run-known").onclick = step("qualify", () => call("POST", `${base}/known-parts`, qualification()));
byId("shadow").onclick = step("compare", () => startJob(`/bundles/${chosenSha}/shadow`));
byId("remove").onclick = step("compare", async () => {
  // A second press confirms. A dialog would cover Stop.
  if (byId("remove").dataset.asked !== chosenSha) return askToRemove(chosenSha);
  await call("DELETE", `${base}/bundles/${chosenSha}`);
  askToRemove("");
  await refresh();
});
byId("activate").onclick = step("change", () =>
  startJob(chosen().role === "previous" ? "/roll-back" : "/activate", {
    bundle: chosenSha,
    replaces: withRole("active")?.sha256 ?? null,
    unqualified: byId("unqualified").firstChild.checked,
  }),
);
byId("unqualified").onchange = draw;
byId("bundle").onchange = ({ target }) => {
  choose(target.value);
  askToRemove("");
  draw();
};
byId("show-previous").onclick = () => {
  choose(withRole("previous").sha256);
  draw();
  byId("change").scrollIntoView({ block: "nearest" });
};

function askToRemove(sha256) {
  byId("remove").dataset.asked = sha256;
  byId("remove").textContent = sha256 ? "Remove for good" : "Remove";
}

const pollJobs = showActivity(recipe, (ended) => {
  const exported = ended.find((job) => job.result?.download);
  byId("download").hidden = !exported;
  if (exported) byId("download").href = `/api/exports/${exported.id}`;
  for (const job of ended) {
    if (ownJobs.delete(job.id) && job.result?.bundle_sha256) choose(job.result.bundle_sha256);
  }
  refresh();
});

// Also when the cell is found again, and when the command line or another page has changed something.
const noticeCell = onChange((news) => news && refresh());
follow((live) => {
  models = live?.cell.models;
  noticeCell(models && [models.in_use[recipe], models.refused[recipe], live.cell.camera, models.batch?.done, models.last_batch, live.cell.barred]);
});
