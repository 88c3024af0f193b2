// Shows a job's progress, and how it ended.
import { attempt, call, Refusal, request } from "./api.js";
import { html } from "./dom.js";

const POLL_MS = 700;
const ENDINGS = { done: "Done", failed: "Failed", cancelled: "Cancelled" };

export const hasEnded = (job) => job.state in ENDINGS;

function toneOf(job) {
  if (job.state === "failed" || job.result?.passed === false) return "bad";
  return job.state === "done" ? "good" : "unknown";
}

function statusOf(job) {
  if (!hasEnded(job)) return job.state === "cancelling" ? "Cancelling" : job.text;
  return job.state === "failed" ? `Failed. ${job.problem}` : job.result?.summary ?? ENDINGS[job.state];
}

/** An element that is changed in place, so that a press on Cancel is never lost to a redraw. */
export function jobView(first) {
  const status = html("p", { role: "status" });
  const bar = html("progress", { "aria-label": first.title });
  const cancel = html("button", { type: "button" }, "Cancel");
  const byline = html("small", {}, `${first.actor}, ${first.started_at.slice(0, 16).replace("T", " ")}`);
  const text = html("div", { class: "grow" }, html("b", {}, first.title), " ", byline, status, bar);
  const node = html("div", { class: "job", "data-job": first.id }, text, cancel);

  function show(job) {
    node.dataset.state = job.state;
    status.className = hasEnded(job) ? `standing ${toneOf(job)}` : "muted";
    if (status.textContent !== statusOf(job)) status.textContent = statusOf(job);
    bar.hidden = hasEnded(job);
    if (job.share === null) bar.removeAttribute("value");
    else bar.value = job.share;
    cancel.hidden = hasEnded(job) || !job.cancellable;
    cancel.disabled = job.state === "cancelling";
  }
  cancel.onclick = attempt(async () => show(await call("POST", `/jobs/${first.id}/cancel`)));
  show(first);
  return { node, show };
}

/** Shows it in `place` until it ends, and returns it then. A lost connection only delays that. */
export async function watchJob(job, place) {
  const view = jobView(job);
  place.replaceChildren(view.node);
  while (!hasEnded(job)) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    try {
      // Quietly: a person who declines to sign in again is not asked at every poll.
      job = await (await request("GET", `/jobs/${job.id}`)).json();
    } catch (error) {
      if (!(error instanceof Refusal) || error.status === 404) throw error;
      view.show({ ...job, text: error.message });
      continue;
    }
    view.show(job);
  }
  return job;
}
