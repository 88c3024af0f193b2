// The fields of one place's limits: all faces, a face, or a zone.
import { html, words } from "./dom.js";

const MEASURES = {
  depth_um: ["Depth", "µm"],
  height_um: ["Height", "µm"],
  width_mm: ["Width", "mm"],
  length_mm: ["Length", "mm"],
  ignore_below_mm: ["Ignore below", "mm"],
  count: ["Count", "at most"],
  count_area_cm2: ["in any", "cm²"],
  spacing_mm: ["Apart", "mm"],
};
const SIZES = ["depth_um", "height_um", "width_mm", "length_mm"];
const LIKE_A_DENT = ["crater", "bump", "inclusion", "run"];
const PAINT = {
  most_peel_short_mrad: "Peel, 1–3 mm: most mrad",
  most_peel_medium_mrad: "Peel, 3–10 mm: most mrad",
  most_peel_long_mrad: "Peel, 10–30 mm: most mrad",
  least_gloss_percent: "Gloss: least %",
  most_gloss_percent: "Gloss: most %",
  most_colour_difference: "Colour: most difference",
};

const asNumber = (typed) => Number(String(typed ?? "").replace(",", "."));

export class Fields {
  #element;
  #onInput;
  #inputs = [];
  #notes = new Map();
  #members = [];

  constructor(element, onInput) {
    this.#element = element;
    this.#onInput = onInput;
  }

  build({ kinds, paint_keys: paintKeys }) {
    this.#inputs = [];
    const measures = Object.keys(MEASURES).filter((measure) => Object.values(kinds).some((each) => each.includes(measure)));
    const head = measures.map((measure) => html("th", {}, MEASURES[measure][0], html("small", {}, MEASURES[measure][1])));
    const rows = Object.entries(kinds).map(([kind, its]) => {
      this.#notes.set(kind, html("small"));
      const cell = (measure) => html("td", {}, its.includes(measure) ? this.#input("limits", `${kind}_${measure}`) : "");
      return html("tr", {}, html("th", {}, words(kind), this.#notes.get(kind)), ...measures.map(cell));
    });
    const paint = paintKeys.map((key) => html("label", {}, PAINT[key] ?? words(key), this.#input("paint_limits", key)));
    this.#element.replaceChildren(
      html("table", {}, html("thead", {}, html("tr", {}, html("th"), ...head)), html("tbody", {}, ...rows)),
      html("h2", {}, "Paint ", html("small", {}, "A zone with none of these has its face's")),
      html("div", { class: "paint-limits" }, ...paint),
    );
  }

  /** Each member is { rules, stored }: as edited, and as stored if it is. */
  show(members) {
    this.#members = members;
    for (const input of this.#inputs) {
      const values = new Set(members.map(({ rules }) => String(rules[input.dataset.group][input.name] ?? "")));
      const [value] = values;
      input.placeholder = values.size > 1 ? "varies" : "";
      // What is being typed may be another spelling of the stored number.
      if (input !== document.activeElement || !input.value || asNumber(input.value) !== asNumber(value) || values.size > 1) {
        input.value = values.size === 1 ? value : "";
      }
    }
    this.#annotate();
  }

  mark(keys) {
    for (const input of this.#inputs) input.ariaInvalid = keys.includes(input.name);
  }

  #input(group, name) {
    const input = html("input", { name, "data-group": group, inputmode: "decimal", maxlength: 20, autocomplete: "off" });
    if (group === "limits") input.ariaLabel = words(name);
    input.oninput = () => {
      const typed = input.value.trim();
      for (const { rules, stored } of this.#members) {
        const before = stored?.[group][name];
        if (!typed) delete rules[group][name];
        else rules[group][name] = /^\d*[.,]?\d{0,2}$/.test(typed) && asNumber(typed) === before ? before : typed;
      }
      input.placeholder = "";
      this.#annotate();
      this.#onInput();
    };
    this.#inputs.push(input);
    return input;
  }

  #annotate() {
    for (const { name, dataset: { group }, classList } of this.#inputs) {
      classList.toggle("changed", this.#members.some(({ rules, stored }) => stored && rules[group][name] !== stored[group][name]));
    }
    for (const [kind, note] of this.#notes) {
      const notes = new Set(this.#members.map(({ rules }) => withoutSize(rules.limits, kind)));
      note.textContent = notes.size === 1 ? [...notes][0] : "";
    }
  }
}

/** What holds for a kind whose sizes are left empty. */
function withoutSize(limits, kind) {
  if (SIZES.some((measure) => `${kind}_${measure}` in limits)) return "";
  if (LIKE_A_DENT.includes(kind) && asNumber(limits.dent_depth_um)) return "as a dent";
  return asNumber(limits[`${kind}_ignore_below_mm`]) ? "none larger" : "none allowed";
}
