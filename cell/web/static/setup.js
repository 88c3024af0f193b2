// The set-up page. Nothing on it can move an axis.
import { attempt } from "./api.js";
import { all, byId, html, onChange, say } from "./dom.js";
import { follow } from "./link.js";
import { Camera } from "./setup-camera.js";
import { ExposureTable, inMs, inUs } from "./setup-exposures.js";
import { clearPicture, decodePicture, forgetPeak, showPicture, spotOf } from "./setup-picture.js";

const THIRD_OF_A_STOP = 2 ** (1 / 3);
const { recipe } = byId("view").dataset;
const form = byId("lighting");
const { pattern, periods, exposure } = form.elements;
let look = { lighting: {}, spot: [0.5, 0.5] };
let presets = {};
let preset;
let halted = false;
let searching = false;
let endedBecause = "";

const camera = new Camera({
  recipe,
  look: () => look,
  async onPicture(picture) {
    const images = await decodePicture(picture);
    if (!camera.isOn || searching) return;
    showPicture(picture, images);
    say("place", picture.place);
    say("focus-warning", picture.focus_warning);
    showCamera();
  },
  onEnd(why) {
    endedBecause = why;
    clearPicture();
    for (const id of ["place", "focus-warning"]) say(id, "");
    showCamera();
  },
});

function showCamera() {
  byId("camera-off").hidden = !byId("picture").hidden;
  byId("power").disabled = !halted && !camera.isOn;
  byId("power").classList.toggle("primary", !camera.isOn);
  say("power", camera.isOn ? "Turn off" : "Turn on");
  say("camera-word", searching ? "Finding exposures…" : camera.isOn ? "Waiting for a frame…" : "The camera is off");
  const advice = halted ? "Nothing moves from this page. Reset takes the camera back." : "Stop the cell first.";
  say("camera-why", camera.isOn ? "" : [endedBecause, advice].filter(Boolean).join(". "));
}

/** A field that is half typed leaves the light as it was. */
function readLighting() {
  periods.disabled = !["x", "y"].includes(pattern.value);
  const { lighting: before } = look;
  const lighting = {
    pattern: pattern.value,
    periods: periods.validity.valid && periods.value ? periods.valueAsNumber : before.periods,
    lamps: all("[data-lamp][aria-pressed=true]").map((button) => button.dataset.lamp).sort(),
    exposure_us: exposure.validity.valid ? inUs(exposure.valueAsNumber) : before.exposure_us,
  };
  look = { ...look, lighting };
}

function choosePreset(name) {
  preset = name;
  for (const button of all("#presets button")) button.ariaPressed = button.textContent === name;
  if (name) {
    const lighting = presets[name];
    pattern.value = lighting.pattern;
    periods.value = lighting.periods;
    exposure.value = inMs(lighting.exposure_us);
    for (const button of all("[data-lamp]")) button.ariaPressed = lighting.lamps.includes(button.dataset.lamp);
  }
  readLighting();
}

const showPresets = onChange((lightings) => {
  const names = Object.keys(lightings);
  presets = lightings;
  byId("presets").replaceChildren(...names.map((name) => html("button", { onclick: () => choosePreset(name) }, name)));
  choosePreset(preset === null || names.includes(preset) ? preset : names[0]);
});

const exposures = new ExposureTable({
  recipe,
  onState: (state) => showPresets(state.lightings),
  async findWithCamera() {
    const wasOn = camera.isOn;
    searching = true;
    clearPicture();
    showCamera();
    try {
      return await camera.findExposures();
    } finally {
      searching = false;
      if (!wasOn) camera.turnOff();
      showCamera();
    }
  },
});

function stepExposure(factor) {
  const us = Math.min(Math.max(look.lighting.exposure_us * factor, 10), 1e6);
  exposure.value = inMs(Number(us.toPrecision(2)));
  choosePreset(null);
}

form.onchange = () => choosePreset(null);
form.onsubmit = (event) => event.preventDefault();
byId("shorter").onclick = () => stepExposure(1 / THIRD_OF_A_STOP);
byId("longer").onclick = () => stepExposure(THIRD_OF_A_STOP);
byId("peak-again").onclick = forgetPeak;
byId("picture").onclick = (event) => (look = { ...look, spot: spotOf(event) });
byId("stop").addEventListener("click", () => camera.turnOff("Stop was pressed"));
byId("power").onclick = attempt(async () => {
  if (camera.isOn) camera.turnOff();
  else await camera.turnOn();
  showCamera();
});

for (const button of all("[data-lamp]")) {
  button.onclick = () => {
    button.ariaPressed = button.ariaPressed !== "true";
    choosePreset(null);
  };
}

for (const button of all("[data-tab]")) {
  button.onclick = () => {
    for (const each of all("[data-tab]")) {
      each.ariaPressed = each === button;
      byId(each.dataset.tab).classList.toggle("is-shown", each === button);
    }
  };
}

const showHalted = onChange((isHalted) => {
  exposures.halted = halted = isHalted;
  showCamera();
});
readLighting();
follow((live) => showHalted(["Stopped", "Aborted"].includes(live?.cell.state)));
attempt(() => exposures.load())();
