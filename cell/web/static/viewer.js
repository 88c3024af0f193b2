// An inspection's views. Masks and labels lie on the face, so every view shows the same ones.
import { call, Refusal } from "./api.js";
import { all, byId, html, say, svg, words } from "./dom.js";
import { circleAround, inFront, inverse, project, scaleAt } from "./geometry.js";
import { Stage } from "./stage.js";

const HUES = 5;
const LEGENDS = {
  "Curvature map": "Red is hollow, blue is raised",
  "Coverage map": "Purple was not usable in this view",
};

export class Viewer {
  path = `/inspections/${byId("viewer").dataset.inspection}`;
  stage = new Stage(byId("stage"));
  views = [];
  view = null;
  /** What the cell outlined, and by face what a person drew. */
  masks = [];
  labels = {};
  onView = () => {};
  #unseen = [];
  /** Where the person zoomed in. It outlasts the views that do not see it. */
  #wanted = null;
  #layer = null;
  #shot = null;
  /** Of labels, in the order of their first showing, which gives each its hue. */
  #kinds = new Set();

  /** False if there is nothing to show; the stage then says why. */
  async load() {
    try {
      const details = await call("GET", this.path);
      this.masks = details.explanation.outlines;
      this.#unseen = details.explanation.uncovered;
      const views = await call("GET", `${this.path}/views`);
      this.labels = await call("GET", `${this.path}/labels`);
      const rank = (view) => (view.capture === null ? 0 : view.face ? 1 : 2);
      this.views = views.map((view, number) => ({ ...view, number })).sort((a, b) => rank(a) - rank(b));
      if (!views.length) throw new Refusal("No frame was stored for this inspection");
      this.#begin((details.defects[0] ?? this.#unseen[0])?.face);
      return true;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      say("stage-note", error.message);
      return false;
    }
  }

  /** The homography of what is on the stage. A raw frame has none, as its lens bends lines. */
  get geometry() {
    return this.#shot === null ? this.view.image_from_face : null;
  }

  onFace(point) {
    return project(inverse(this.geometry), point);
  }

  /** Keeps looking at the same place on the face, if the new view sees it. */
  show(view, place = this.#place()) {
    const sees = place !== null && place.face === view.face && this.#sees(view, place.point);
    this.#wanted = sees ? null : place;
    this.view = view;
    this.#shot = view.layers.length ? null : 0;
    this.#draw();
    this.stage.fit(view.width, view.height);
    if (sees) {
      const matrix = view.image_from_face;
      this.stage.focus(project(matrix, place.point), place.width * scaleAt(matrix, place.point));
    }
    this.onView();
  }

  step(by) {
    this.show(this.views.at((this.views.indexOf(this.view) + by) % this.views.length));
  }

  drawShapes() {
    byId("stage").querySelector("g").replaceChildren(...(this.geometry ? this.#shapes(this.view) : []));
    all("#views svg > g").forEach((group, n) => group.replaceChildren(...this.#shapes(this.views[n])));
  }

  #begin(face) {
    byId("first-picture")?.remove();
    byId("viewer").classList.remove("waiting");
    byId("zoom-in").onclick = () => this.stage.zoom(1.6);
    byId("zoom-out").onclick = () => this.stage.zoom(1 / 1.6);
    byId("zoom-fit").onclick = () => {
      this.#wanted = null;
      this.stage.fit();
    };
    byId("masks").onclick = ({ target }) =>
      target.setAttribute("aria-pressed", !byId("viewer").classList.toggle("no-masks"));
    byId("shots").onchange = ({ target }) => this.#choose(this.#layer, target.value === "" ? null : +target.value);
    for (const button of all(".finding")) button.onclick = () => this.#visit(button.dataset);
    addEventListener("keydown", (event) => {
      const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (by && !byId("viewer").hidden && !event.altKey && !event.target.matches("input, select")) this.step(by);
    });
    const failed = this.views.find((view) => view.problem);
    this.show(failed ?? this.views.find((view) => view.face === face) ?? this.views[0], null);
  }

  #place() {
    if (!this.geometry || !this.stage.zoomed) return this.#wanted;
    const point = this.onFace(this.stage.centre);
    return { face: this.view.face, point, width: this.stage.width / scaleAt(this.geometry, point) };
  }

  #sees({ image_from_face: matrix, width, height }, point) {
    if (!matrix || !inFront(matrix, point)) return false;
    const [x, y] = project(matrix, point);
    return x >= 0 && y >= 0 && x < width && y < height;
  }

  #visit({ face, x, y, size }) {
    const point = [+x, +y];
    const view = [this.view, ...this.views].find((each) => each.face === face && this.#sees(each, point));
    const context = view ? 160 / scaleAt(view.image_from_face, point) : 0;
    if (view) this.show(view, { face, point, width: 2 * size + context });
  }

  #choose(layer, shot) {
    const wasRaw = this.#shot !== null;
    [this.#layer, this.#shot] = [layer, this.view.layers.length ? shot : shot ?? 0];
    this.#draw();
    if (wasRaw !== (this.#shot !== null)) this.stage.fit(this.view.width, this.view.height);
    this.onView();
  }

  #layerOf(view) {
    return Math.max(0, view.layers.indexOf(this.#layer));
  }

  #picture(view, shot) {
    const part = shot === null ? `views/${view.number}/${this.#layerOf(view)}` : `frames/${view.capture}/${shot}`;
    const { width, height } = view;
    return [svg("image", { href: `/api${this.path}/${part}`, x: -0.5, y: -0.5, width, height }), svg("g")];
  }

  #draw() {
    const view = this.view;
    const layer = this.#shot === null ? view.layers[this.#layerOf(view)] : null;
    const layerButton = (name) =>
      html("button", { "aria-pressed": name === layer, onclick: () => this.#choose(name, null) }, name);
    byId("layers").replaceChildren(...view.layers.map(layerButton));
    const shots = byId("shots");
    shots.replaceChildren(new Option("Raw…", ""), ...view.shots.map((name, n) => new Option(name, n)));
    [shots.value, shots.hidden] = [this.#shot ?? "", !view.shots.length];
    byId("stage").replaceChildren(...this.#picture(view, this.#shot));
    const elsewhere = this.#wanted && "It does not see the place that you zoomed in on";
    say("stage-note", [view.name, view.problem ?? elsewhere ?? LEGENDS[layer]].filter(Boolean).join(": "));
    byId("stage-note").classList.toggle("problem", view.problem !== null);
    this.#drawStrip();
    this.drawShapes();
  }

  #drawStrip() {
    const strip = byId("views");
    const thumbnail = (view) => {
      const picture = this.#picture(view, view.layers.length ? null : 0);
      const frame = svg("svg", { viewBox: `0 0 ${view.width} ${view.height}` }, ...picture);
      return html("button", { onclick: () => this.show(view) }, frame, html("span", {}, view.name));
    };
    if (strip.dataset.layer !== String(this.#layer)) strip.replaceChildren(...this.views.map(thumbnail));
    strip.dataset.layer = this.#layer;
    this.views.forEach((view, n) => strip.children[n].setAttribute("aria-pressed", view === this.view));
  }

  #shapes({ face, image_from_face: matrix }) {
    if (!matrix) return [];
    const trace = ({ rings, width }) =>
      rings
        .filter((ring) => ring.every((point) => inFront(matrix, point)))
        .map((ring) => `M${[ring[0], ...ring].map((point) => project(matrix, point)).join(" ")}${width ? "" : "Z"}`)
        .join("");
    const label = (shape, number) => {
      const d = trace(shape);
      const width = (shape.width ?? 0) * scaleAt(matrix, shape.rings[0][0]);
      const looks = shape.width ? ["label line", "label spine"] : ["label"];
      const paths = ["shade", ...looks, "reach"].map((look) => svg("path", { d, class: look }));
      const hue = [...this.#kinds.add(shape.kind)].indexOf(shape.kind) % HUES;
      const points = shape.rings[0].filter((point) => inFront(matrix, point)).map((point) => project(matrix, point));
      if (!points.length) return "";
      const [x, y] = points.reduce((top, point) => (point[1] < top[1] ? point : top));
      const text = svg("text", { class: "kind", y: -8 }, words(shape.kind));
      const name = svg("g", { transform: `translate(${x} ${y - width / 2})` }, text);
      return svg("a", { "data-shape": number, "stroke-width": width, class: `hue-${hue}` }, ...paths, name);
    };
    // A ring around each mask, since the mask itself may be a speck.
    const mask = (outline) => {
      const points = outline.rings.flat().filter((point) => inFront(matrix, point));
      if (!points.length) return "";
      const [[cx, cy], radius] = circleAround(points.map((point) => project(matrix, point)));
      const ring = (look) => svg("circle", { cx, cy, class: `mask ${look} ${outline.verdict}` });
      const look = outline.verdict === "ERROR" ? "mask unseen" : "mask";
      const drawn = svg("a", {}, ...["dark", "light", "ring"].map(ring), svg("path", { d: trace(outline), class: look }));
      drawn.style.setProperty("--radius", `${radius}px`);
      return drawn;
    };
    return [
      ...[...this.masks, ...this.#unseen].filter((outline) => outline.face === face).reverse().map(mask),
      ...(this.labels[face]?.shapes ?? []).map(label),
    ];
  }
}
