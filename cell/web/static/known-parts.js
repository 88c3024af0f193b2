// The list of known parts, as a table that a person fills in. The cell checks it.
import { html, words } from "./dom.js";

const LABELS = ["good", "dent", "bump", "scratch", "lack_of_paint", "inclusion", "crater", "run"];

export class KnownParts {
  /** Whether the person has changed it, so that no refresh may replace it. */
  isEdited = false;
  #body = html("tbody");
  #confirmHeading = html("th", { hidden: "" }, "Confirmed");
  #code = null;

  constructor(place) {
    const head = html("thead", {}, html("tr", {}, ...["Part", "Label", "Size, mm"].map((name) => html("th", {}, name)), this.#confirmHeading));
    const labels = html("datalist", { id: "labels" }, ...LABELS.map((label) => new Option(words(label))));
    place.replaceChildren(html("table", {}, head, this.#body), labels);
    this.#body.oninput = () => (this.isEdited = true);
  }

  fill(rows) {
    this.#body.replaceChildren();
    for (const row of rows) this.#append(row);
    if (!rows.length) this.#append({});
  }

  add() {
    this.#append({ label: this.rows().at(-1)?.label }).querySelector("input").focus();
  }

  /** New limits need each label confirmed. Ticks that were for other limits are cleared. */
  askToConfirm(code) {
    if (code === this.#code) return;
    this.#code = code;
    this.#confirmHeading.hidden = !code;
    for (const tick of this.#body.querySelectorAll("[type=checkbox]")) {
      tick.checked = false;
      tick.parentNode.hidden = !code;
    }
  }

  /** A row without an ID is sent empty, so that a refusal's row numbers stay right. */
  rows() {
    return [...this.#body.rows].map((row) => {
      const [part, label, size, tick] = row.querySelectorAll("input");
      if (!part.value.trim()) return { part: "", label: "" };
      return { part: part.value, label: label.value, size_mm: size.value, confirmed: tick.checked ? this.#code : "" };
    });
  }

  #append({ part = "", label = "good", size_mm: size = "" }) {
    const field = (name, value, more) => html("input", { "aria-label": name, value, autocomplete: "off", ...more });
    const id = field("Part", part, { autocapitalize: "none" });
    const confirm = html("td", {}, html("input", { type: "checkbox", "aria-label": "Confirmed" }));
    const remove = html("button", { class: "quiet", "aria-label": "Remove the part" }, "✕");
    const fields = [id, field("Label", words(label || "good"), { list: "labels" }), field("Size", size, { inputmode: "decimal" })];
    const row = html("tr", {}, ...fields.map((each) => html("td", {}, each)), confirm, html("td", { class: "number" }, remove));
    confirm.hidden = !this.#code;
    // A scanner ends each code with Enter.
    id.onkeydown = ({ key }) => {
      if (key !== "Enter" || !id.value) return;
      if (row.nextSibling) row.nextSibling.querySelector("input").focus();
      else this.add();
    };
    remove.onclick = () => {
      row.remove();
      this.isEdited = true;
    };
    return this.#body.appendChild(row);
  }
}
