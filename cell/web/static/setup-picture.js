// Draws the live picture, its focus figure and its histogram.
import { byId, say } from "./dom.js";

const TRACE_LENGTH = 60;
const AT_PEAK = 0.97;
const FOCUS_HINT = "Tap the picture to move the square";
const canvas = byId("picture");
let trace = [];
let peak = 0;
let scene;

// Not an <img>, since the content security policy allows no data: address.
const decoded = (base64) => createImageBitmap(new Blob([Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))]));

export const decodePicture = (picture) => Promise.all([decoded(picture.jpeg), decoded(picture.marks_png)]);

export function showPicture(picture, [image, marks]) {
  Object.assign(canvas, { width: image.width, height: image.height, hidden: false });
  const box = picture.spot_box.map((share, index) => share * (index % 2 ? image.height : image.width));
  const context = canvas.getContext("2d");
  context.drawImage(image, 0, 0);
  context.drawImage(marks, 0, 0);
  for (const [colour, share] of [["#000", 0.008], ["#fff", 0.003]]) {
    Object.assign(context, { strokeStyle: colour, lineWidth: share * image.width });
    context.strokeRect(...box);
  }
  const loupe = byId("loupe");
  loupe.getContext("2d").drawImage(image, ...box, 0, 0, loupe.width, loupe.height);
  image.close();
  marks.close();
  showFocus(picture);
  showLevels(picture.levels);
}

/** An old picture must not pass for a live one. */
export function clearPicture() {
  canvas.hidden = true;
  byId("loupe").getContext("2d").reset();
  for (const id of ["bars", "clipped-bar"]) byId(id).removeAttribute("d");
  for (const id of ["sharpness", "clipped"]) say(id, "–");
  say("levels-of", "");
  forgetPeak();
}

export function forgetPeak() {
  [trace, peak] = [[], 0];
  for (const id of ["peak-line", "focus-line"]) byId(id).removeAttribute("d");
  say("peak", "–");
  say("focus-text", FOCUS_HINT);
}

/** Where a tap lies, as shares across and down the frame. */
export function spotOf({ clientX, clientY }) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const scale = Math.min(width / canvas.width, height / canvas.height);
  const share = (offset, room, size) => Math.min(Math.max(0.5 + (offset - room / 2) / (scale * size), 0), 1);
  return [share(clientX - left, width, canvas.width), share(clientY - top, height, canvas.height)];
}

function showFocus({ sharpness, look }) {
  // Under another light, or at another place, the figure is on another scale.
  if (scene !== JSON.stringify(look)) forgetPeak();
  scene = JSON.stringify(look);
  say("sharpness", sharpness?.toFixed(1) ?? "–");
  if (sharpness === null) return say("focus-text", "Too plain, dark or clipped there");
  trace = [...trace, sharpness].slice(-TRACE_LENGTH);
  // The lesser of two frames in a row, so that a hand passing by sets no peak.
  peak = Math.max(peak, Math.min(sharpness, trace.at(-2) ?? 0));
  if (!peak) return;
  const y = (value) => (100 - 88 * Math.min(value / peak, 1.1)).toFixed(1);
  const points = trace.map((value, index) => `${100 - ((trace.length - 1 - index) * 100) / (TRACE_LENGTH - 1)},${y(value)}`);
  byId("focus-line").setAttribute("d", `M${points.join(" ")}`);
  byId("peak-line").setAttribute("d", `M0,${y(peak)}H100`);
  say("peak", peak.toFixed(1));
  say("focus-text", sharpness >= AT_PEAK * peak ? "At the peak so far" : `${Math.round((100 * sharpness) / peak)}% of the peak`);
}

function showLevels({ histogram, clipped_share: clipped, of_part: ofPart }) {
  // Heights go by the square root, so that a few bright pixels still show.
  const most = Math.max(...histogram);
  const bar = (share, index) => `M${index},100v${(-96 * Math.sqrt(share / most)).toFixed(1)}h1V100z`;
  byId("bars").setAttribute("d", histogram.map(bar).join(""));
  byId("clipped-bar").setAttribute("d", bar(clipped, histogram.length - 1));
  say("clipped", clipped > 0 && clipped < 0.001 ? "<0.1%" : `${(100 * clipped).toFixed(1)}%`);
  say("levels-of", ofPart ? "of the part" : "of the frame");
}
