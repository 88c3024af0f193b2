// Where defects fall, on the part itself.
import { call, Refusal } from "./api.js";
import { all, html, svg } from "./dom.js";
import { loadShape, PartView } from "./part-view.js";

/** Lighter to darker, so that the order holds without colour too. */
const RAMP = ["#ffffb2", "#fecc5c", "#fd8d3c", "#f03b20", "#a10026"];

export class Heat {
  static async load(recipe, filter = {}) {
    return new Heat(await call("GET", `/recipes/${encodeURIComponent(recipe)}/heat?${new URLSearchParams(filter)}`));
  }

  constructor(counted) {
    Object.assign(this, counted);
    this.most = Object.values(this.squares).flat().reduce((most, [, , count]) => Math.max(most, count), 1);
  }

  /** A few defects are no hot spot, even if there are no more elsewhere. */
  #step(count) {
    return Math.ceil((RAMP.length * count) / Math.max(this.most, RAMP.length));
  }

  paint(context, { name }) {
    for (const [x, y, count] of this.squares[name] ?? []) {
      context.fillStyle = RAMP[this.#step(count) - 1];
      context.fillRect(x, y, this.square_mm, this.square_mm);
    }
  }

  /** In words, with the scale. A touch adds the count under the finger. */
  legend(hit) {
    const within = (low, axis) => hit.point[axis] >= low && hit.point[axis] < low + this.square_mm;
    const count = hit && (this.squares[hit.face]?.find(([x, y]) => within(x, 0) && within(y, 1))?.[2] ?? 0);
    const swatches = RAMP.slice(0, this.#step(this.most)).map((fill, x) => svg("rect", { x, width: 1, height: 1, fill }));
    const scale = svg("svg", { class: "ramp", viewBox: `0 0 ${swatches.length} 1` }, ...swatches);
    const total = `${this.complete ? "" : "The latest "}${this.defects.toLocaleString("en")} defect${this.defects === 1 ? "" : "s"}`;
    return [
      html("b", {}, total),
      ...(this.defects ? [scale, `up to ${this.most} in a square of ${this.square_mm} mm`] : []),
      hit ? html("b", {}, `Here: ${count}`) : "",
    ];
  }
}

async function showHeat(element) {
  const { heat: recipe, ...filter } = element.dataset;
  const [picture, legend] = [html("div", { class: "picture" }), html("p", { class: "legend" })];
  try {
    const heat = await Heat.load(recipe, filter);
    const view = new PartView(picture);
    view.painter = (context, face) => heat.paint(context, face);
    view.onTap = (hit) => legend.replaceChildren(...heat.legend(hit));
    const shape = await loadShape(heat.recipe_sha256);
    element.replaceChildren(picture, legend);
    view.show(shape);
    view.onTap(null);
    const squares = Object.entries(heat.squares).flatMap(([face, each]) => each.map((square) => [face, ...square]));
    const [face, x, y] = squares.find(([, , , count]) => count === heat.most) ?? [];
    if (face) view.lookAt(face, [x + heat.square_mm / 2, y + heat.square_mm / 2]);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    element.replaceChildren(error.message);
  }
}

all("[data-heat]").forEach(showHeat);
