// The state of an inspection's messages, which is followed until all are delivered.
import { attempt, call, Refusal, request } from "./api.js";
import { all, byId } from "./dom.js";

const PERIOD_MS = 2000;
const STATES = { delivered: ["Delivered", "good"], pending: ["Pending", "warning"], rejected: ["Rejected", "bad"] };
const rows = new Map(all("[data-message]").map((row) => [+row.dataset.message, row]));
let asked = 0;

function show({ sequence, state, attempts, problem }) {
  const row = rows.get(sequence);
  if (!row) return;
  const [word, tone] = STATES[state];
  row.dataset.state = state;
  row.querySelector("small").textContent = problem ?? "";
  Object.assign(row.querySelector(".standing"), {
    className: `standing ${tone}`,
    textContent: attempts > 1 ? `${word}, ${attempts} tries` : word,
  });
  row.querySelector("[data-resend]")?.toggleAttribute("hidden", state !== "rejected");
}

async function refresh() {
  const turn = ++asked;
  try {
    const answer = await request("GET", `/inspections/${byId("delivery").dataset.inspection}`);
    const { messages } = await answer.json();
    if (turn === asked) messages.forEach(show);
  } catch (error) {
    // The header says when the cell is out of reach.
    if (!(error instanceof Refusal)) throw error;
  }
}

for (const [sequence, row] of rows) {
  const resend = attempt(() => call("POST", `/messages/${sequence}/resend`).finally(refresh));
  row.querySelector("[data-resend]")?.addEventListener("click", resend);
}

while ([...rows.values()].some((row) => row.dataset.state !== "delivered")) {
  await new Promise((resolve) => setTimeout(resolve, PERIOD_MS));
  if (!document.hidden) await refresh();
}
