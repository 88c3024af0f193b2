// A part as it lies on the table, to turn, zoom and touch. Pictures and overlays lie on its faces.
import { call } from "./api.js";
import { html, svg } from "./dom.js";
import { distance } from "./geometry.js";
import { apply, chain, COARSE, cross, dot, EXCLUDED, INSPECTED, Raster } from "./raster.js";

const HOME = { azimuth: -0.5, elevation: 0.65 };
const TURN_PER_PX = 0.008;
const MOST_ZOOM = 12;
const MARGIN_PX = 22;
const TAP_PX = 8;
const SETTLE_MS = 150;
const MOVING_PX = 200_000;
const STILL_PX = 1_500_000;
const SKINS_PX = 6_000_000;
const SHOWS_WELL_COS = 0.5;
const UNPAINTED = "#8d939c";
const NOT_INSPECTED = "#687486";

let latest = {};

/** The Live page asks for the same one with every part. */
export async function loadShape(sha256) {
  const shape = latest.sha256 === sha256 ? latest.shape : await call("GET", `/shapes/${sha256}`);
  latest = { sha256, shape };
  return shape;
}

export const pathOf = (rings) => new Path2D(rings.map((ring) => `M${ring.join(" ")}Z`).join(""));

export class PartView {
  /** (context, face): draws on a face, in its own units. */
  painter = () => {};
  /** While set, one pointer draws: { begin(hit, event), extend(hit, event), end(), cancel() }. */
  pen = null;
  onTap = () => {};
  /** After each frame, for what lies over the picture in `overlay`. */
  onDraw = () => {};
  overlay = svg("svg", { class: "over" });
  side = null;
  pxPerMm = 1;
  #canvas = html("canvas");
  #table = svg("svg", { class: "table" });
  #scene = html("div", { class: "scene", role: "img", "aria-label": "The part" }, this.#table, this.#canvas, this.overlay);
  #buttons = html("div", { class: "buttons" });
  #hatchExcluded;
  #sides = [];
  #raster;
  #skins = new Map();
  #pose;
  #screenFromTable;
  #projected = "";
  #pointers = new Map();
  #gesture = null;
  #frame = 0;
  #settling = 0;

  constructor(element, { hatchExcluded = true, fixed = false } = {}) {
    this.#hatchExcluded = hatchExcluded;
    element.replaceChildren(html("div", { class: `part-view ${fixed ? "fixed" : ""}` }, this.#scene, fixed ? "" : this.#buttons));
    new ResizeObserver(() => this.#redraw()).observe(this.#scene);
    if (!fixed) this.#listen();
  }

  get size() {
    return [this.#scene.clientWidth, this.#scene.clientHeight];
  }

  show({ sides }) {
    this.#sides = sides;
    this.#skins.clear();
    if (sides.length) this.#lay(sides[0]);
  }

  repaint(names = [...this.#skins.keys()]) {
    for (const name of names) this.#skins.delete(name);
    this.#redraw();
  }

  lookAt(name, point) {
    const inspects = (side) => side.faces.some((face) => face.name === name && face.side === side.name);
    const side = this.#sides.find(inspects);
    if (!side) return;
    if (side !== this.side) this.#lay(side);
    this.#fit();
    if (side.flat) return;
    const place = this.locate(name, point);
    // The usual direction if it will do, so that every part of a type looks alike.
    const [x, y, z] = place.normal;
    const azimuth = Math.hypot(x, y) > 0.2 ? Math.atan2(x, -y) : HOME.azimuth;
    const facing = { azimuth, elevation: Math.asin(Math.max(-1, Math.min(z, 1))) };
    const around = [1, -1, 2].map((n) => ({ ...HOME, azimuth: HOME.azimuth + (n * Math.PI) / 2 }));
    const above = { azimuth, elevation: (facing.elevation + Math.PI / 2) / 2 };
    for (const pose of [HOME, ...around, facing, above, { ...HOME, elevation: 1.45 }, facing]) {
      Object.assign(this.#pose, pose);
      this.#project(true);
      const { hidden, facing: cosine } = this.onScreen(place);
      if (!hidden && cosine >= SHOWS_WELL_COS) break;
    }
  }

  /** A face's point as { table, normal }, or null if this side does not show the face. */
  locate(name, point) {
    const face = this.side?.faces.find((each) => each.name === name);
    return face ? this.#raster.locate(face, point) : null;
  }

  onScreen({ table, normal }) {
    const [x, y] = apply(this.#screenFromTable, table);
    const [u, v, depth] = apply(this.#raster.screenFromTable, table);
    const facing = dot(this.#screenFromTable[2], normal) / this.pxPerMm;
    const slackPx = 3 + (this.pxPerMm * this.#raster.width) / (this.size[0] || 1);
    return { x, y, facing, hidden: facing < 0 || this.#raster.at(u, v)?.depth > depth + slackPx };
  }

  pick(clientX, clientY) {
    if (!this.#raster?.screenFromTable) return null;
    const box = this.#scene.getBoundingClientRect();
    const share = this.#raster.width / box.width;
    const met = this.#raster.at((clientX - box.left) * share - 0.5, (clientY - box.top) * share - 0.5);
    for (const face of met?.faces.map((number) => this.side.faces[number]) ?? []) {
      const point = apply(face.face_from_table, met.table).slice(0, 2);
      if (!contains(face.area, point)) continue;
      return { face: face.name, side: face.side, point, table: met.table, normal: met.normal };
    }
    return null;
  }

  pickAround(clientX, clientY, radiusPx) {
    const hits = new Map();
    const centre = this.pick(clientX, clientY);
    for (let n = 0; n <= 24; n++) {
      const [reach, angle] = [radiusPx * Math.sqrt(n / 24), 2.4 * n];
      const hit = this.pick(clientX + reach * Math.cos(angle), clientY + reach * Math.sin(angle));
      // Not a face that only shows behind the rim of this one.
      const isNear = hit && (!centre || Math.hypot(...hit.table.map((v, axis) => v - centre.table[axis])) * this.pxPerMm < 2 * radiusPx + 1);
      if (!isNear || hits.has(hit.face)) continue;
      const face = this.side.faces.find(({ name }) => name === hit.face);
      hits.set(hit.face, { ...hit, point: apply(face.face_from_table, (centre ?? hit).table).slice(0, 2) });
    }
    return [...hits.values()];
  }

  #lay(side) {
    this.side = side;
    this.#raster = new Raster(side);
    this.#projected = "";
    this.#skins.clear();
    const button = (text, onclick, more) => html("button", { type: "button", onclick, ...more }, text);
    const sideButton = (each) => button(each.name, () => this.#lay(each), { class: "side", "aria-pressed": each === side });
    this.#buttons.replaceChildren(
      button("+", () => this.#zoom(1.6), { "aria-label": "Zoom in" }),
      button("−", () => this.#zoom(1 / 1.6), { "aria-label": "Zoom out" }),
      button("Fit", () => this.#fit()),
      ...(this.#sides.length > 1 ? this.#sides.map(sideButton) : []),
    );
    this.#fit();
    this.#project(true);
  }

  #fit() {
    this.#pose = { ...HOME, zoom: 1, shift: [0, 0] };
    this.#redraw();
  }

  #zoom(factor, about = this.size.map((length) => length / 2)) {
    const pose = this.#pose;
    const zoom = Math.min(Math.max(pose.zoom * factor, 1), MOST_ZOOM);
    const fixed = about.map((px, axis) => px - this.size[axis] / 2);
    pose.shift = pose.shift.map((px, axis) => (zoom === 1 ? 0 : fixed[axis] + ((px - fixed[axis]) * zoom) / pose.zoom));
    pose.zoom = zoom;
    this.#redraw(true);
  }

  #drag([x, y], turning) {
    const pose = this.#pose;
    if (turning && !this.side.flat) {
      pose.azimuth -= x * TURN_PER_PX;
      pose.elevation = Math.min(Math.max(pose.elevation + y * TURN_PER_PX, -Math.PI / 2), Math.PI / 2);
    } else {
      const reach = this.size.map((length) => (length * (pose.zoom - 1)) / 2);
      pose.shift = [x, y].map((px, axis) => Math.min(Math.max(pose.shift[axis] + px, -reach[axis]), reach[axis]));
    }
    this.#redraw(true);
  }

  #listen() {
    const scene = this.#scene;
    scene.onpointerdown = (event) => this.side && this.#press(event);
    scene.onpointermove = (event) => this.#move(event);
    scene.onpointerup = (event) => this.#release(event, "end");
    scene.onpointercancel = (event) => this.#release(event, "cancel");
    // Or Chromium takes a quick stroke for a fling, and swallows the next tap to stop it.
    scene.addEventListener("touchstart", (event) => event.preventDefault(), { passive: false });
    scene.oncontextmenu = (event) => event.preventDefault();
    scene.onwheel = (event) => {
      event.preventDefault();
      if (this.side) this.#zoom(event.deltaY < 0 ? 1.25 : 0.8, this.#inScene(event));
    };
  }

  #inScene({ clientX, clientY }) {
    const box = this.#scene.getBoundingClientRect();
    return [clientX - box.left, clientY - box.top];
  }

  #press(event) {
    this.#pointers.set(event.pointerId, this.#inScene(event));
    this.#scene.setPointerCapture(event.pointerId);
    if (this.#gesture?.drawing) this.pen?.cancel(); // A second finger makes it a pinch.
    const alone = this.#pointers.size === 1 && event.button === 0;
    this.#gesture = { drawing: alone && this.pen !== null, tap: alone ? this.#inScene(event) : null };
    if (this.#gesture.drawing) this.pen.begin(this.pick(event.clientX, event.clientY), event);
  }

  #move(event) {
    const [before, now] = [this.#pointers.get(event.pointerId), this.#inScene(event)];
    if (!before) return;
    if (this.#gesture.drawing) return this.pen?.extend(this.pick(event.clientX, event.clientY), event);
    if (this.#gesture.tap && distance(this.#gesture.tap, now) < TAP_PX) return;
    this.#gesture.tap = null;
    const [other] = [...this.#pointers.values()].filter((point) => point !== before);
    this.#pointers.set(event.pointerId, now);
    const step = now.map((px, axis) => (px - before[axis]) / (other ? 2 : 1));
    if (other) this.#zoom(distance(now, other) / (distance(before, other) || 1), now.map((px, axis) => (px + other[axis]) / 2));
    this.#drag(step, other ? this.pen !== null : !event.shiftKey);
  }

  #release(event, ending) {
    if (!this.#pointers.delete(event.pointerId)) return;
    const { drawing, tap } = this.#gesture;
    this.#gesture = { drawing: false, tap: null };
    if (drawing) this.pen?.[ending]();
    else if (tap && ending === "end") this.onTap(this.pick(event.clientX, event.clientY), tap);
  }

  /** Coarsely while it moves, and in full once it rests. */
  #redraw(moving = false) {
    if (moving || this.#settling) {
      clearTimeout(this.#settling);
      this.#settling = setTimeout(() => ((this.#settling = 0), this.#redraw()), SETTLE_MS);
    }
    this.#frame ||= requestAnimationFrame(() => ((this.#frame = 0), this.#draw(this.#settling !== 0)));
  }

  #axes() {
    if (this.side.flat) {
      const [right, , towards] = this.side.faces[0].face_from_table.map((row) => row.slice(0, 3));
      return [right, cross(right, towards), towards];
    }
    const { azimuth, elevation } = this.#pose;
    const right = [Math.cos(azimuth), Math.sin(azimuth), 0];
    const towards = [right[1] * Math.cos(elevation), -right[0] * Math.cos(elevation), Math.sin(elevation)];
    return [right, cross(right, towards), towards];
  }

  /** Returns the raster's pixels for each of the page's. */
  #project(coarsely) {
    const [width, height] = this.size.map((length) => Math.max(length, 4 * MARGIN_PX));
    const axes = this.#axes();
    const { vertices } = this.side;
    const spans = axes.map(([a, b, c]) => {
      let [low, high] = [Infinity, -Infinity];
      for (let n = 0; n < vertices.length; n += 3) {
        const along = a * vertices[n] + b * vertices[n + 1] + c * vertices[n + 2];
        if (along < low) low = along;
        if (along > high) high = along;
      }
      return { middle: (low + high) / 2, length: Math.max(high - low, 1) };
    });
    const margin = this.side.flat ? MARGIN_PX : Math.max(MARGIN_PX, Math.min(width, height) / 12);
    const scale = this.#pose.zoom * Math.min((width - 2 * margin) / spans[0].length, (height - 2 * margin) / spans[1].length);
    const centre = [width / 2 + this.#pose.shift[0], height / 2 + this.#pose.shift[1], 0];
    this.pxPerMm = scale;
    this.#screenFromTable = axes.map((axis, n) => [...axis.map((v) => v * scale), centre[n] - spans[n].middle * scale]);
    const share = Math.min(coarsely ? 1 : Math.max(devicePixelRatio, 2), Math.sqrt((coarsely ? MOVING_PX : STILL_PX) / (width * height)));
    const matrix = this.#screenFromTable.map((row) => row.map((v, n) => v * share - (n === 3 ? 0.5 : 0)));
    const wanted = JSON.stringify([matrix, width, height]);
    if (wanted !== this.#projected) this.#raster.project(matrix, Math.round(width * share), Math.round(height * share));
    this.#projected = wanted;
    return share;
  }

  #draw(moving) {
    if (!this.side || !this.size[0]) return;
    const share = this.#project(moving);
    const area = this.side.faces.reduce((sum, { bounds: [left, bottom, right, top] }) => sum + (right - left) * (top - bottom), 0);
    const fineness = Math.min(2 ** Math.ceil(Math.log2(this.pxPerMm * share)), Math.sqrt(SKINS_PX / area));
    const skins = this.side.faces.map((face) => {
      const kept = this.#skins.get(face.name);
      if (!kept || (!moving && kept.fineness !== fineness)) this.#skins.set(face.name, this.#skinOf(face, fineness));
      return this.#skins.get(face.name);
    });
    const image = this.#raster.shade(skins, share);
    Object.assign(this.#canvas, { width: image.width, height: image.height });
    this.#canvas.getContext("2d").putImageData(image, 0, 0);
    this.#table.replaceChildren(...(this.side.flat ? [] : this.#tableTop()));
    this.onDraw();
  }

  #skinOf(face, fineness) {
    const [left, bottom, right, top] = face.bounds;
    const [width, height] = [right - left, top - bottom].map((length) => Math.ceil(length * fineness));
    const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
    const fill = (rings, colour) => ((context.fillStyle = colour), context.fill(pathOf(rings), "evenodd"));
    const excluded = this.#hatchExcluded ? face.excluded : [];
    context.setTransform(fineness, 0, 0, -fineness, -left * fineness, top * fineness);
    fill(face.area, "#f00");
    context.globalCompositeOperation = "lighter";
    fill(excluded, "#0f0");
    fill(this.#hatchExcluded ? face.coarse : [], "#00f");
    const areas = context.getImageData(0, 0, width, height).data;
    const kinds = new Uint8Array(width * height);
    for (let n = 0; n < kinds.length; n++) {
      if (areas[4 * n + 3]) kinds[n] = areas[4 * n + 1] > 127 ? EXCLUDED : areas[4 * n + 2] > 127 ? COARSE : INSPECTED;
    }
    context.globalCompositeOperation = "source-over";
    context.fillStyle = UNPAINTED;
    context.fillRect(left, bottom - 1 / fineness, right - left + 1 / fineness, top - bottom + 1 / fineness);
    context.imageSmoothingQuality = "high";
    this.painter(context, face);
    context.globalAlpha = 1;
    fill(excluded, NOT_INSPECTED);
    const skinFromFace = [[fineness, 0, 0, -left * fineness], [0, -fineness, 0, top * fineness], [0, 0, 1, 0]];
    const colours = context.getImageData(0, 0, width, height).data;
    return { width, height, fineness, kinds, colours, skinFromTable: chain(skinFromFace, face.face_from_table) };
  }

  /** A plate under the part, whose nearest edges tell which way round it is. */
  #tableTop() {
    const { low, high } = this.side;
    const rim = 0.06 * Math.max(high[0] - low[0], high[1] - low[1]);
    const at = (x, y) => apply(this.#screenFromTable, [x, y, low[2]]).slice(0, 2);
    const [left, front, right, back] = [low[0] - rim, low[1] - rim, high[0] + rim, high[1] + rim];
    const corners = [at(left, front), at(right, front), at(right, back), at(left, back)];
    const [middleX, middleY, gap] = [(left + right) / 2, (front + back) / 2, 16 / this.pxPerMm];
    const towards = [Math.sin(this.#pose.azimuth), -Math.cos(this.#pose.azimuth)];
    const names = [
      ["front", -towards[1], at(middleX, front - gap)],
      ["back", towards[1], at(middleX, back + gap)],
      ["left", -towards[0], at(left - gap, middleY)],
      ["right", towards[0], at(right + gap, middleY)],
    ];
    return [
      svg("polygon", { points: corners.join(" ") }),
      ...names.filter(([, facing]) => facing > 0.3).map(([name, , [x, y]]) => svg("text", { x, y }, name)),
    ];
  }
}

function contains(rings, [x, y]) {
  let inside = false;
  for (const ring of rings) {
    ring.forEach(([u, v], n) => {
      const [p, q] = ring.at(n - 1);
      if (v > y !== q > y && x < u + ((p - u) * (y - v)) / (q - v)) inside = !inside;
    });
  }
  return inside;
}
