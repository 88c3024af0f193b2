// The trends' filters, and the charts' values for a finger, a mouse or the arrow keys.
import { all, byId } from "./dom.js";

const form = byId("filters");
const { until, at } = form.elements;

// A date changes with each digit that is typed, so that waits for Enter or Show. A picked one does not.
let typing = false;
until.onkeydown = () => (typing = true);
until.onpointerdown = () => (typing = false);
form.onchange = ({ target }) => {
  if (target === until) at.disabled = true;
  if (target === at && !at.value) until.value = "";
  if (target !== until || !typing) form.requestSubmit();
};

/** Marks one shape of a chart or a map, and writes its title below. */
function read(picture, shape, text = shape.textContent) {
  picture.querySelector(".chosen")?.classList.remove("chosen");
  shape.classList.add("chosen");
  picture.nextElementSibling.textContent = text;
}

/** A finger is wider than a period or a square. */
function nearest(shapes, { clientX, clientY }) {
  const distances = shapes.map((shape) => {
    const { x, y, width, height } = shape.getBoundingClientRect();
    return Math.hypot(x + width / 2 - clientX, y + height / 2 - clientY);
  });
  return distances.indexOf(Math.min(...distances));
}

const charts = all(".chart");
const periodsOf = (chart) => [...chart.querySelectorAll(".period")];
let chosen;

function choose(index) {
  if (!periodsOf(charts[0])[index]) return;
  chosen = index;
  for (const chart of charts) read(chart, periodsOf(chart)[index]);
}

for (const chart of charts) {
  chart.onpointerdown = chart.onpointermove = (event) => event.buttons && choose(nearest(periodsOf(chart), event));
  chart.onkeydown = ({ key }) => choose(chosen + { ArrowLeft: -1, ArrowRight: 1 }[key]);
}
if (charts.length) choose(periodsOf(charts[0]).findLastIndex((period) => "inspected" in period.dataset));

for (const map of all("svg.heat")) {
  const cells = [...map.querySelectorAll(".cell")];
  map.onpointerdown = (event) => {
    const cell = cells[nearest(cells, event)];
    read(map, cell, `Defects in the marked square: ${cell.textContent}`);
  };
}
