// Rings around flaws, and tags that hide none. cell/inspection/callouts.py does alike for files.
import { svg } from "./dom.js";

export const MOST_TAGS = 12;
/** Between ring and tag, in tag heights. */
const GAPS = [0.4, 1.2, 2.4, 4];
const ANGLES = [-45, -135, 45, 135, 0, 180, -90, 90, -20, -160, 20, 160].map((degrees) => (degrees * Math.PI) / 180);
const [GAP_PX, LEAST_RADIUS_PX, RING_PX, TAG_PX, FONT_PX] = [7, 12, 11, 28, 18];
/** From the outside in. Black and white together stand out from any paint. */
const BANDS = [[1, "dark"], [0.86, "light"], [0.6, "tone"], [0.16, "light"]];
const THIN_BANDS = [[0.22, "dark"], [0.12, "light"]];

let masks = 0;
const ruler = new OffscreenCanvas(1, 1).getContext("2d");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function reachTo([left, top, right, bottom], { start, end }) {
  const steps = Math.ceil(Math.min(Math.hypot(end[0] - start[0], end[1] - start[1]) / 4, 400)) || 1;
  let least = Infinity;
  for (let n = 0; n <= steps; n++) {
    const [x, y] = start.map((px, axis) => px + ((end[axis] - px) * n) / steps);
    least = Math.min(least, Math.hypot(x - clamp(x, left, right), y - clamp(y, top, bottom)));
  }
  return least;
}

function* candidates(ring, sizes) {
  for (const [wording, [width, height]] of sizes.entries()) {
    for (const gap of GAPS) {
      for (const [x, y] of [ring.end, ring.start]) {
        for (const angle of ANGLES) {
          const [right, down] = [Math.cos(angle), Math.sin(angle)];
          const leader = [ring.radius, ring.radius + gap * height].map((reach) => [x + right * reach, y + down * reach]);
          const left = leader[1][0] - (width * (1 - clamp(2 * right, -1, 1))) / 2;
          const top = leader[1][1] - (height * (1 - clamp(2 * down, -1, 1))) / 2;
          yield { box: [left, top, left + width, top + height], leader, wording };
        }
      }
    }
  }
}

/** For each ring that has sizes, the fullest wording first: { box, leader, wording }, or null without room. */
export function placeTags(rings, sizes, [width, height]) {
  const taken = [];
  const apart = (a, b) => a[0] > b[2] + 6 || b[0] > a[2] + 6 || a[1] > b[3] + 6 || b[1] > a[3] + 6;
  return rings.map((ring, number) => {
    if (number >= MOST_TAGS) return null;
    for (const tag of candidates(ring, sizes[number])) {
      const { box } = tag;
      if (box[0] < 3 || box[1] < 3 || box[2] > width - 3 || box[3] > height - 3) continue;
      if (!taken.every((other) => apart(box, other)) || rings.some((each) => reachTo(box, each) < each.radius)) continue;
      taken.push(box);
      return tag;
    }
    return null;
  });
}

/**
 * Fills an SVG whose units are pixels. Each mark, the worst first, is { start, end, radius, verdict, wordings, hidden }.
 * A spotlight dims all but the defects. Returns where to touch each: { ring, box }.
 */
export function drawCallouts(node, marks, size, { spotlight }) {
  const unit = clamp(Math.sqrt(size[0] * size[1]) / 400, 0.85, 1.6);
  const style = getComputedStyle(node);
  ruler.font = `700 ${FONT_PX * unit}px ${style.fontFamily}`;
  const isThin = (mark) => mark.verdict === "OK" || mark.hidden;
  const inner = marks.map((mark) => ({ ...mark, radius: mark.hidden ? 3 : Math.max(mark.radius + GAP_PX * unit, LEAST_RADIUS_PX * unit) }));
  const rings = inner.map((mark) => ({ ...mark, radius: mark.radius + RING_PX * unit * (isThin(mark) ? THIN_BANDS[0][0] : 1) }));
  const sizes = marks.map(({ wordings }) => wordings.map((text) => [ruler.measureText(text).width + 14 * unit, TAG_PX * unit]));
  const tags = placeTags(rings, sizes, size);

  const band = ({ start: [x1, y1], end: [x2, y2], radius, verdict }, beyond, look) =>
    svg("line", { x1, y1, x2, y2, class: `${look} ${verdict}`, "stroke-width": 2 * (radius + beyond * RING_PX * unit) });
  const bands = (some, looks) => looks.flatMap(([beyond, look]) => some.toReversed().map((mark) => band(mark, beyond, look)));
  // Nothing is drawn inside any ring, so no mark hides a flaw.
  const outside = (some, ...children) => {
    const id = `clear-${masks++}`;
    const whole = { x: 0, y: 0, width: size[0], height: size[1] };
    const mask = svg("mask", { id, maskUnits: "userSpaceOnUse", ...whole }, svg("rect", { ...whole, fill: "#fff" }), ...bands(some, [[0, "dark"]]));
    return [mask, svg("g", { mask: `url(#${id})` }, ...children)];
  };
  const leaders = (look, pen) =>
    tags.filter(Boolean).map(({ leader }) => svg("polyline", { points: leader.join(" "), class: look, "stroke-width": pen * unit }));
  const label = (tag, number) => {
    if (!tag) return "";
    const [x, y, right, bottom] = tag.box;
    const { verdict, wordings } = marks[number];
    const frame = (look, pen) => svg("rect", { x, y, width: right - x, height: bottom - y, rx: 4, class: look, "stroke-width": pen * unit });
    const text = svg("text", { x: (x + right) / 2, y: (y + bottom) / 2, "font-size": FONT_PX * unit }, wordings[tag.wording]);
    return svg("g", { class: `callout ${verdict}` }, frame("dark", 5), frame("light", 2), text);
  };
  const bold = inner.filter((mark) => !isThin(mark));
  const dusk = spotlight && bold.length ? svg("rect", { class: "dusk", width: size[0], height: size[1] }) : "";
  node.replaceChildren(
    ...outside(inner, ...bands(inner.filter(isThin), THIN_BANDS)),
    ...outside(bold, dusk, ...leaders("dark", 6), ...bands(bold, BANDS), ...leaders("light", 3)),
    ...tags.map(label),
  );
  return rings.map((ring, number) => ({ ring, box: tags[number]?.box }));
}

/** The number of the callout that a touch is meant for, or −1. */
export function touched(callouts, [x, y], slackPx = 14) {
  const gaps = callouts.map(({ ring, box }) => {
    const toTag = box ? reachTo(box, { start: [x, y], end: [x, y] }) : Infinity;
    return Math.min(toTag, Math.max(0, reachTo([x, y, x, y], ring) - ring.radius) + ring.radius / 1000);
  });
  const least = Math.min(...gaps);
  return least <= slackPx ? gaps.indexOf(least) : -1;
}
