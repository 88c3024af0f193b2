import { attempt } from "./api.js";
import { all, byId, html } from "./dom.js";
import { Heat } from "./heat.js";
import { Result } from "./result.js";
import { Viewer } from "./viewer.js";

const result = new Result(byId("viewer").dataset.inspection);
const findings = all(".finding");
/** Made when it is first opened, since the views are worked out from the raw frames. */
let viewer;
let tab = "part";

async function open(wanted) {
  tab = wanted;
  for (const button of all("[data-tab]")) button.setAttribute("aria-pressed", button.dataset.tab === tab);
  byId("viewer").hidden = tab !== "views";
  byId("result").hidden = tab === "views";
  if (tab === "views") return viewer || (viewer = new Viewer()).load();
  const heat = tab === "heat" ? await Heat.load(result.recipe) : null;
  if (tab === wanted && result.recipe) result.showHeat(heat);
}

for (const button of all("[data-tab]")) button.onclick = attempt(() => open(button.dataset.tab));
result.onChoose = (mark) => findings.forEach((button, n) => button.classList.toggle("chosen", n === mark.finding));
byId("result").append(result.node);
await result.load();
byId("heat-tab").hidden = !result.recipe;
for (const mark of result.marks.filter(({ finding }) => finding !== null)) {
  const button = findings[mark.finding];
  button.addEventListener("click", () => result.choose(mark));
  button.querySelector("b").after(html("span", { class: "place" }, mark.place));
  if (mark.verdict !== "OK") button.querySelector("b").before(html("b", { class: `callout ${mark.verdict}` }, mark.number), " ");
}
