// What is under way for a recipe, whoever began it: parts at the cell, and jobs. And how the last one ended.
import { attempt, call, Refusal, request } from "./api.js";
import { all, byId, html, onChange, say } from "./dom.js";
import { hasEnded, jobView } from "./jobs.js";
import { follow } from "./link.js";

const BUSY_POLL_MS = 700;
const IDLE_POLL_MS = 3000;

const folded = (name, ...content) => html("details", {}, html("summary", {}, name), ...content);

const flipLine = ({ id, part_id: partId, from, to, would_be: why }) =>
  html("a", { class: "flip", href: `/parts/${id}` }, html("span", { class: "part-id" }, partId), `: ${from} → ${to}. ${why}`);

function jobEnding(job) {
  const { node } = jobView(job);
  const { warnings = [], left_out: leftOut = [], flips = [], files = [] } = job.result ?? {};
  const notes = [...warnings, ...leftOut.map((text) => `Left out: ${text}`)];
  node.firstChild.append(
    ...notes.map((text) => html("p", { class: "muted" }, text)),
    ...(flips.length ? [folded("Which", ...flips.map(flipLine))] : []),
    ...files.map((name) => folded("Picture", html("img", { src: `/api/jobs/${job.id}/files/${name}`, alt: job.title, loading: "lazy" }))),
  );
  return node;
}

function batchEnding({ progress, result }) {
  const title = html("b", {}, `Run of ${progress.title}`);
  return html("div", {}, title, " ", html("small", {}, progress.actor), html("p", { class: `standing ${result.succeeded ? "good" : "bad"}`, role: "status" }, result.text));
}

/** `onEnd` is given the recipe's ended jobs whenever anything has ended. Returns what looks for news at once. */
export function showActivity(recipe, onEnd) {
  const views = new Map();
  let cell, lastJob, dismissed, timer;
  let asked = 0;

  const showEnded = onChange((ended) => {
    byId("ended").hidden = !ended;
    if (ended) byId("ended-text").replaceChildren(ended.progress ? batchEnding(ended) : jobEnding(ended));
  });

  const timeOf = (ended) => Date.parse(ended.time ?? ended.ended_at);

  function latestEnded() {
    const batch = cell?.models.last_batch;
    return [batch?.progress.recipe === recipe && batch, lastJob].filter(Boolean).sort((a, b) => timeOf(b) - timeOf(a))[0];
  }

  function draw() {
    const ended = latestEnded();
    const isBusy = views.size > 0 || Boolean(cell?.models.batch);
    // Beside what began after it, an old result would be taken for the new one's.
    const isOutdated = ended && (timeOf(ended) <= dismissed || cell?.models.batch || [...views.values()].some(({ since }) => since > timeOf(ended)));
    showEnded(isOutdated ? null : ended);
    byId("activity").hidden = !isBusy && byId("ended").hidden;
  }

  const showEarlier = onChange((jobs) => {
    byId("earlier").hidden = !jobs.length;
    byId("earlier").lastChild.replaceChildren(...jobs.map(jobEnding));
    onEnd(jobs);
  });

  function showJobs(jobs) {
    const running = jobs.filter((job) => !hasEnded(job));
    for (const [id, view] of views) {
      if (running.some((job) => job.id === id)) continue;
      view.node.remove();
      views.delete(id);
    }
    for (const job of running) {
      if (!views.has(job.id)) {
        views.set(job.id, { ...jobView(job), since: Date.parse(job.started_at) });
        byId("running").append(views.get(job.id).node);
      }
      views.get(job.id).show(job);
    }
    const ended = jobs.filter(hasEnded).sort((a, b) => timeOf(b) - timeOf(a));
    lastJob = ended[0];
    showEarlier(ended);
    draw();
  }

  async function poll() {
    const number = ++asked;
    clearTimeout(timer);
    try {
      const jobs = await (await request("GET", `/jobs?${new URLSearchParams({ recipe })}`)).json();
      if (number === asked) showJobs(jobs);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error; // The header says that the cell is lost.
    }
    if (number === asked) timer = setTimeout(poll, views.size ? BUSY_POLL_MS : IDLE_POLL_MS);
  }

  function showBatch() {
    const { batch, batch_refusal: refusal } = cell?.models ?? {};
    for (const hint of all(".batch-refusal")) {
      hint.hidden = !refusal || Boolean(batch);
      hint.textContent = refusal ? `At the cell: ${refusal}` : "";
    }
    byId("batch").hidden = !batch;
    if (!batch) return;
    say("batch-title", `Run of ${batch.title} of ${batch.recipe}, for ${batch.actor}: ${batch.done} of ${batch.total}`);
    say("batch-last", batch.last_run && `Last: ${batch.last_run}`);
    say("batch-step", cell.barred ?? [cell.tile.text || cell.tile.word, cell.fault ? cell.tile.advice : cell.notice].filter(Boolean).join(". "));
    byId("batch-bar").value = batch.total ? batch.done / batch.total : 0;
    byId("reset").hidden = byId("start").hidden = !cell.allow_start;
    byId("reset").disabled = Boolean(cell.barred) || !(["Stopped", "Aborted"].includes(cell.state) || cell.hold);
    byId("start").disabled = Boolean(cell.barred) || !["Idle", "Held"].includes(cell.state);
  }

  // They keep no focus, or a barcode scanner's keys would work them again.
  for (const command of ["reset", "start"]) {
    byId(command).onclick = attempt(() => {
      byId(command).blur();
      return call("POST", `/commands/${command}`, { turn: cell.turn, stamp_s: cell.stamp_s });
    });
  }
  byId("end-batch").onclick = attempt(() => call("POST", `/batches/${cell.models.batch.number}/end`));
  byId("dismiss").onclick = () => {
    dismissed = timeOf(latestEnded());
    draw();
  };

  follow((live) => {
    cell = live?.cell;
    showBatch();
    draw();
  });
  poll();
  return poll;
}
