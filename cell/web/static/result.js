// An inspection at a glance: the part with its marks, a close-up, and the place in words.
import { call, Refusal } from "./api.js";
import { drawCallouts, MOST_TAGS, touched } from "./callouts.js";
import { html, svg } from "./dom.js";
import { loadShape, PartView, pathOf } from "./part-view.js";

const UNSEEN = "#e040ff";
const RETRY_MS = 3000;
const shown = new WeakMap();

/** Fills the element, for as long as it is given the same ID. The part does not turn. */
export async function showResult(element, id) {
  if (shown.has(element) && shown.get(element).id === id) return;
  const turn = { id };
  shown.set(element, turn);
  element.replaceChildren();
  if (id === null || id === undefined) return;
  const result = new Result(id, { fixed: true });
  element.append(result.node);
  if (await result.load()) return;
  setTimeout(() => shown.get(element) === turn && shown.delete(element) && showResult(element, id), RETRY_MS);
}

export class Result {
  marks = [];
  onChoose = () => {};
  #picture = html("div", { class: "picture" });
  #closeUp = html("figure", { class: "close-up" });
  #words = html("div", { class: "words", role: "status" });
  #legend = html("p", { class: "legend" });
  node = html("div", { class: "result" }, this.#picture, this.#closeUp, this.#words, this.#legend);
  #path;
  #fixed;
  #view;
  #data;
  #bitmaps = {};
  #chosen = null;
  #heat = null;
  /** For the side that is shown: each mark with its places on the part. */
  #placed = { side: null, marks: [] };
  #callouts = [];

  constructor(id, { fixed = false } = {}) {
    this.#path = `/inspections/${id}`;
    this.#fixed = fixed;
    this.#closeUp.hidden = true;
    this.#legend.hidden = fixed;
  }

  /** The recipe's name, if its heat map can lie on this part. */
  get recipe() {
    return this.#view && !this.#data.photographs.length ? this.#data.recipe : null;
  }

  /** False if it could not be fetched; it then says why. */
  async load() {
    try {
      const data = (this.#data = await call("GET", `${this.#path}/result`));
      this.marks = data.marks;
      const [shape] = await Promise.all([loadShape(data.recipe_sha256), ...Object.keys(data.pictures).map((face) => this.#fetch(face))]);
      this.#begin([...shape.sides, ...data.photographs]);
      return true;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.#picture.replaceChildren(html("p", { class: "nothing" }, error.message));
      return false;
    }
  }

  choose(mark, { turn = true } = {}) {
    this.#chosen = mark;
    if (turn) this.#view?.lookAt(mark.face, mark.point);
    this.#view?.repaint([]);
    this.#showCloseUp(mark);
    const number = html("b", { class: `callout ${mark.verdict}` }, mark.verdict === "OK" ? "Within limits" : mark.number);
    this.#words.replaceChildren(
      html("p", { class: "what" }, number, html("b", {}, `${mark.name}, ${mark.size}`)),
      html("p", { class: "where" }, mark.place),
    );
    this.onChoose(mark);
  }

  /** In place of the pictures, whose paint would compete with its colours. Null brings them back. */
  showHeat(heat) {
    this.#heat = heat;
    this.#view.repaint();
    this.#showLegend();
  }

  async #fetch(face) {
    const image = html("img", { src: `/api${this.#path}/unmarked/${encodeURIComponent(face)}` });
    await image.decode().then(() => (this.#bitmaps[face] = image), () => {});
  }

  #begin(sides) {
    const { pictures, verdict, last_capture: capture } = this.#data;
    const lost = Object.keys(pictures).some((face) => !this.#bitmaps[face]);
    const unseen = !Object.keys(pictures).length;
    if (sides.length) {
      const view = (this.#view = new PartView(this.#picture, { fixed: this.#fixed }));
      view.painter = (context, face) => this.#paint(context, face);
      view.onDraw = () => this.#drawMarks();
      view.onTap = (hit, at) => {
        const { mark } = this.#callouts[touched(this.#callouts, at)] ?? {};
        if (this.#heat) this.#showLegend(hit);
        else if (mark) this.choose(mark, { turn: view.onScreen(view.locate(mark.face, mark.point)).hidden });
      };
      view.show({ sides });
      this.#showLegend();
    } else {
      this.#picture.replaceChildren(html("p", { class: "nothing" }, "No picture was stored"));
    }
    // A part that did not pass is not explained by a flaw that did.
    const [worst] = this.marks.filter((mark) => mark.verdict !== "OK" || verdict === "OK");
    if (worst) this.choose(worst);
    if (unseen && !worst && capture !== null) {
      const frame = html("img", { src: `/api${this.#path}/frames/${capture}/0`, alt: "", onerror: () => (this.#closeUp.hidden = true) });
      this.#closeUp.replaceChildren(frame, html("figcaption", {}, "The camera's last picture"));
      this.#closeUp.hidden = false;
      this.node.classList.add("unjudged");
    }
    const note = lost ? "A stored picture is missing or damaged" : unseen && sides.length && "Not judged: the part is only drawn";
    if (note) this.#words.append(html("p", { class: "where standing ERROR" }, note));
  }

  #paint(context, face) {
    if (this.#heat) return this.#heat.paint(context, face);
    const bitmap = this.#bitmaps[face.name];
    if (bitmap) {
      const [left, top, right, bottom] = this.#data.pictures[face.name];
      context.save();
      context.filter = `brightness(${this.#data.brightness[face.name] ?? 1})`;
      context.transform(right - left, 0, 0, bottom - top, left, top);
      context.drawImage(bitmap, 0, 0, 1, 1);
      context.restore();
    }
    for (const { rings } of this.marks.filter((mark) => mark.face === face.name && mark.rings.length)) {
      Object.assign(context, { fillStyle: `${UNSEEN}8c`, strokeStyle: UNSEEN, lineWidth: 3 / context.getTransform().a });
      context.fill(pathOf(rings), "evenodd");
      context.stroke(pathOf(rings));
    }
  }

  #drawMarks() {
    const view = this.#view;
    if (this.#placed.side !== view.side) {
      const place = (mark) => {
        const { start = mark.point, end = mark.point } = mark.capsule ?? {};
        return { mark, places: [mark.point, start, end].map((point) => view.locate(mark.face, point)) };
      };
      this.#placed = { side: view.side, marks: this.marks.map(place).filter(({ places }) => places[0]) };
    }
    const marks = this.#placed.marks.flatMap(({ mark, places }) => {
      const [{ hidden, x, y }, ...ends] = places.map((place) => view.onScreen(place));
      const chosen = mark === this.#chosen;
      if (hidden && mark.verdict === "OK") return [];
      const [start, end] = hidden ? [[x, y], [x, y]] : ends.map((each) => [each.x, each.y]);
      const name = `${mark.number} ${hidden ? "Behind" : mark.name}`;
      const wordings = mark.verdict !== "OK" ? [name, `${mark.number}`] : chosen && !this.#fixed ? [mark.name] : [];
      return { mark, start, end, hidden, wordings, verdict: mark.verdict, radius: (mark.capsule?.radius ?? 0) * view.pxPerMm };
    });
    const late = marks.findIndex(({ mark }) => mark === this.#chosen);
    if (late >= MOST_TAGS) marks.unshift(...marks.splice(late, 1));
    const callouts = drawCallouts(view.overlay, marks, view.size, { spotlight: !this.#heat });
    this.#callouts = callouts.map((callout, n) => ({ ...callout, mark: marks[n].mark }));
  }

  #showCloseUp({ close_up: closeUp, number, rings, unit }) {
    this.#closeUp.hidden = !closeUp;
    if (!closeUp) return;
    const [left, top, right, bottom] = closeUp.edges;
    const share = ([x, y]) => [(x - left) / (right - left), (y - top) / (bottom - top)];
    const image = svg("image", { href: `/api${this.#path}/close-ups/${number}`, width: 1, height: 1 });
    const caption = html("figcaption", {}, closeUp.light, html("br"), `${(right - left).toFixed(0)} ${unit} across`);
    image.onerror = () => (caption.textContent = "The close-up is missing or damaged");
    const unseen = svg("path", { d: rings.map((ring) => `M${ring.map(share).join(" ")}Z`).join("") });
    this.#closeUp.replaceChildren(svg("svg", { viewBox: "0 0 1 1", role: "img", "aria-label": "Close-up" }, image, unseen), caption);
  }

  #showLegend(hit) {
    const key = (look, text) => html("span", {}, html("i", { class: look }), text);
    const { faces, flat } = this.#view.side;
    const keys = [
      !this.#data.photographs.length && key("hatched", "Not inspected"),
      faces.some((face) => face.coarse.length) && key("dotted", "Larger flaws only"),
      this.marks.some((mark) => mark.verdict === "OK") && key("thin", "Within limits"),
      !flat && html("span", {}, "Drag to turn"),
    ];
    this.#legend.replaceChildren(...(this.#heat?.legend(hit) ?? keys.filter(Boolean)));
  }
}
