// Zones on the part, and the finger that paints them. The cell works out what each stroke covers.
import { toast } from "./api.js";
import { svg } from "./dom.js";
import { distance } from "./geometry.js";
import { PartView, pathOf } from "./part-view.js";

const COLOURS = ["#f08c1a", "#2f8fe8", "#16b387", "#d861b4", "#e3cf2c", "#8f6be8"];
const NOT_INSPECTED = "#3a4049";
const CHOSEN_FACE = "#d9dee6";
const MOST_DABS = 5000;
const HATCHES = 40;

const where = ({ clientX, clientY }) => [clientX, clientY];

export class ZonePainter {
  /** (face) → [{ regions, colour, excluded, chosen }], lowest first. */
  zonesOn = () => [];
  chosenFace = null;
  colour = COLOURS[0];
  radiusPx = 18;
  erase = false;
  /** Resolves once the zone shows the stroke. */
  onStroke = async () => {};
  #view;

  constructor(element) {
    this.#view = new PartView(element, { hatchExcluded: false });
    this.#view.painter = (context, face) => this.#paint(context, face);
  }

  static colourOf = (number, excluded) => (excluded ? NOT_INSPECTED : COLOURS[number % COLOURS.length]);

  set onTap(listener) {
    this.#view.onTap = listener;
  }

  set tool(name) {
    this.#view.pen = { brush: () => this.#brush(), box: () => this.#box(), face: () => this.#wholeFace() }[name]?.() ?? null;
  }

  show(shape) {
    this.#view.show(shape);
  }

  repaint() {
    this.#view.repaint();
  }

  lookAt(face, point) {
    this.#view.lookAt(face, point);
  }

  #paint(context, face) {
    const [left, bottom, right, top] = face.bounds;
    if (face.name === this.chosenFace) {
      context.fillStyle = CHOSEN_FACE;
      context.fillRect(left - 1, bottom - 1, right - left + 2, top - bottom + 2);
    }
    for (const { regions, colour, excluded, chosen } of this.zonesOn(face.name)) {
      const path = pathOf(regions.map(ringOf));
      context.save();
      context.globalAlpha = chosen || excluded ? 1 : 0.55;
      context.fillStyle = colour;
      context.fill(path);
      if (excluded) {
        context.clip(path);
        const { low, high } = this.#view.side;
        const pitch = Math.hypot(...high.map((mm, axis) => mm - low[axis])) / HATCHES;
        const lines = [];
        for (let x = left - (top - bottom); x < right; x += pitch) lines.push(`M${x} ${bottom}l${top - bottom} ${top - bottom}`);
        Object.assign(context, { strokeStyle: chosen ? "#fff" : "#8d939c", lineWidth: pitch / 6 });
        context.stroke(new Path2D(lines.join("")));
      }
      context.restore();
    }
  }

  /** A solid also shows the faces of its other side, which lies another way when it is inspected. */
  #paintable(hit) {
    if (hit && hit.side !== this.#view.side.name) toast(`Choose side ${hit.side} to paint face ${hit.face}`);
    return hit?.side === this.#view.side.name ? hit : null;
  }

  #inOverlay([x, y]) {
    const box = this.#view.overlay.getBoundingClientRect();
    return [x - box.left, y - box.top];
  }

  /** What the finger drew stays in sight until the zone has it. */
  #finish(sketch, stroke) {
    if (stroke) this.onStroke(stroke, this.erase).finally(() => sketch?.remove());
    else sketch?.remove();
  }

  #sketch(tag, attributes) {
    return this.#view.overlay.appendChild(svg(tag, attributes));
  }

  get #ink() {
    return this.erase ? CHOSEN_FACE : this.colour;
  }

  #brush() {
    let dabs, trail, sketch;
    const reach = (to) => {
      const from = trail.at(-1) ?? to;
      const steps = Math.ceil((4 * distance(from, to)) / this.radiusPx) || 1;
      for (let n = 1; n <= steps && dabs.length < MOST_DABS; n++) {
        const hit = this.#paintable(this.#view.pick(...from.map((px, axis) => px + ((to[axis] - px) * n) / steps)));
        if (hit) dabs.push([hit.table, hit.normal].map((vector) => [...vector]));
      }
      trail.push(to);
      sketch.setAttribute("points", [trail[0], ...trail].map((point) => this.#inOverlay(point)).join(" "));
    };
    return {
      begin: (_, event) => {
        [dabs, trail] = [[], []];
        sketch = this.#sketch("polyline", { class: "stroke", stroke: this.#ink, "stroke-width": 2 * this.radiusPx });
        reach(where(event));
      },
      extend: (_, event) => reach(where(event)),
      end: () => {
        const stroke = { tool: "brush", side: this.#view.side.name, dabs, radius_mm: this.radiusPx / this.#view.pxPerMm };
        this.#finish(sketch, dabs.length && stroke);
      },
      cancel: () => sketch?.remove(),
    };
  }

  /** In the plane of the first face under the drag, so it may begin and end beside the part. */
  #box() {
    let start, plane, corners, sketch;
    const stretch = (hit, event) => {
      const to = where(event);
      const along = (share) => this.#view.pick(...start.map((px, axis) => px + (to[axis] - px) * share));
      plane ??= this.#planeAt(this.#paintable(hit ?? along(0.5) ?? along(0.25) ?? along(0.75)));
      if (!plane) return;
      corners = [start, to].map((point) => plane.fromScreen(this.#inOverlay(point)));
      const [[left, bottom], [right, top]] = corners;
      sketch.setAttribute("points", [[left, bottom], [right, bottom], [right, top], [left, top]].map(plane.toScreen).join(" "));
    };
    return {
      begin: (hit, event) => {
        [start, plane, corners] = [where(event), null, null];
        sketch = this.#sketch("polygon", { class: "box", fill: this.#ink });
        stretch(hit, event);
      },
      extend: stretch,
      end: () => this.#finish(sketch, corners && { tool: "box", face: plane.face, corners_mm: corners }),
      cancel: () => sketch?.remove(),
    };
  }

  #wholeFace() {
    let face;
    return {
      begin: (hit) => (face = this.#paintable(hit)?.face),
      extend: () => {},
      end: () => this.#finish(null, face && { tool: "face", face }),
      cancel: () => {},
    };
  }

  /** Null for a face that is seen almost edge on. */
  #planeAt(hit) {
    if (!hit) return null;
    const axes = this.#view.side.faces.find(({ name }) => name === hit.face).face_from_table;
    const onScreen = (step) => this.#view.onScreen({ ...hit, table: hit.table.map((mm, n) => mm + step[n]) });
    const origin = onScreen([0, 0, 0]);
    const [[a, c], [b, d]] = [axes[0], axes[1]].map(onScreen).map(({ x, y }) => [x - origin.x, y - origin.y]);
    const area = a * d - b * c;
    if (Math.abs(area) < 0.15 * this.#view.pxPerMm ** 2) return null;
    const [u, v] = hit.point;
    return {
      face: hit.face,
      toScreen: ([x, y]) => [origin.x + a * (x - u) + b * (y - v), origin.y + c * (x - u) + d * (y - v)],
      fromScreen: ([x, y]) => [u + (d * (x - origin.x) - b * (y - origin.y)) / area, v + (a * (y - origin.y) - c * (x - origin.x)) / area],
    };
  }
}

/** Anticlockwise, so that regions which overlap do not cancel. */
export function ringOf({ corners_mm: corners, centre_mm: centre, diameter_mm: diameter }) {
  if (!corners) {
    const angles = Array.from({ length: 64 }, (_, n) => (n * Math.PI) / 32);
    return angles.map((angle) => [centre[0] + (Math.cos(angle) * diameter) / 2, centre[1] + (Math.sin(angle) * diameter) / 2]);
  }
  const turning = corners.reduce((sum, [x, y], n) => sum + corners.at(n - 1)[0] * y - x * corners.at(n - 1)[1], 0);
  return turning < 0 ? corners.toReversed() : corners;
}
