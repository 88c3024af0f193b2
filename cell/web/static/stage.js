// Pans and zooms an SVG by mouse, wheel or two fingers, and hands strokes to a pen if there is one.
import { distance } from "./geometry.js";

const LEAST_WIDTH_PX = 24;

export class Stage {
  /** While set, one pointer draws: { begin(point, target), extend(point), end(), cancel() }. */
  pen = null;
  #pointers = new Map();
  #drawing = false;
  #whole = [0, 0, 1, 1];
  #box = this.#whole;

  constructor(node) {
    this.node = node;
    node.onpointerdown = (event) => this.#press(event);
    node.onpointermove = (event) => this.#move(event);
    node.onpointerup = (event) => this.#release(event, "end");
    node.onpointercancel = (event) => this.#release(event, "cancel");
    new ResizeObserver(() => this.#look(this.#box)).observe(node.parentElement);
    // Or Chromium takes a quick stroke for a fling, and swallows the next tap to stop it.
    node.addEventListener("touchstart", (event) => event.preventDefault(), { passive: false });
    node.oncontextmenu = (event) => event.preventDefault();
    node.onwheel = (event) => {
      event.preventDefault();
      this.zoom(event.deltaY < 0 ? 1.25 : 0.8, this.#at([event.clientX, event.clientY]));
    };
  }

  get zoomed() {
    return this.#box[2] < this.#whole[2];
  }

  get centre() {
    const [x, y, width, height] = this.#box;
    return [x + width / 2, y + height / 2];
  }

  get width() {
    return this.#box[2];
  }

  fit(width = this.#whole[2], height = this.#whole[3]) {
    this.#whole = [-0.5, -0.5, width, height];
    this.#look(this.#whole);
  }

  focus([x, y], wanted) {
    const width = Math.min(Math.max(wanted, LEAST_WIDTH_PX), this.#whole[2]);
    const height = (width * this.#whole[3]) / this.#whole[2];
    this.#look([x - width / 2, y - height / 2, width, height]);
  }

  zoom(factor, [u, v] = this.centre) {
    const [x, y, width, height] = this.#box;
    const share = Math.max(LEAST_WIDTH_PX, width / factor) / width;
    if (width * share >= this.#whole[2]) return this.fit();
    this.#look([u + (x - u) * share, v + (y - v) * share, width * share, height * share]);
  }

  #look(box) {
    this.#box = box;
    this.node.setAttribute("viewBox", box.join(" "));
    const magnification = this.node.getScreenCTM().a;
    this.node.classList.toggle("close", magnification > 10);
    this.node.style.setProperty("--magnification", magnification);
  }

  #at([x, y]) {
    const point = new DOMPoint(x, y).matrixTransform(this.node.getScreenCTM().inverse());
    return [point.x, point.y];
  }

  #press(event) {
    const screen = [event.clientX, event.clientY];
    this.#pointers.set(event.pointerId, screen);
    this.node.setPointerCapture(event.pointerId);
    if (this.#drawing) this.pen?.cancel(); // A second finger makes it a pinch.
    this.#drawing = this.pen !== null && this.#pointers.size === 1 && event.button === 0;
    if (this.#drawing) this.pen.begin(this.#at(screen), event.target);
  }

  #move(event) {
    const before = this.#pointers.get(event.pointerId);
    if (!before) return;
    const now = [event.clientX, event.clientY];
    const [other] = [...this.#pointers.values()].filter((point) => point !== before);
    this.#pointers.set(event.pointerId, now);
    if (this.#drawing) return this.pen?.extend(this.#at(now));
    if (other) return this.zoom(distance(now, other) / (distance(before, other) || 1), this.#at(other));
    const [[u, v], [x, y]] = [this.#at(before), this.#at(now)];
    this.#look([this.#box[0] + u - x, this.#box[1] + v - y, this.#box[2], this.#box[3]]);
  }

  #release(event, ending) {
    this.#pointers.delete(event.pointerId);
    if (this.#drawing) this.pen?.[ending]();
    this.#drawing = false;
  }
}
