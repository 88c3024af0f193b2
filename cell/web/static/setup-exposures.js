// The recipe's exposures: finding, editing and saving them.
import { attempt, call, request } from "./api.js";
import { byId, html, say } from "./dom.js";

const SWITCH_POLL_MS = 500;
export const inMs = (us) => Number((us / 1000).toPrecision(6));
export const inUs = (ms) => Math.round(ms * 1000);

export class ExposureTable {
  #rows = new Map();
  #state;
  #halted = false;
  #pending = null;
  #saved = false;

  /** `onState` is told of the recipe's lights whenever they are read. */
  constructor({ recipe, findWithCamera, onState }) {
    this.path = `/setup/recipes/${encodeURIComponent(recipe)}/exposures`;
    this.onState = onState;
    byId("search").onclick = attempt(async () => this.#showFound(await findWithCamera()));
    byId("from-parts").onclick = attempt(async () => this.#showFound(await call("GET", `${this.path}/from-parts`)));
    byId("earlier").onclick = () => this.#fill(this.#state.earlier_us);
    byId("use").onclick = attempt(async () => this.#show(await call("POST", `${this.path}/use`)));
    byId("exposure-form").oninput = () => this.#edited();
    byId("exposure-form").onsubmit = attempt(() => this.#showEffect());
    byId("cancel").onclick = () => this.#edited();
    byId("confirm").onclick = attempt(() => this.#save());
  }

  async load() {
    this.#show(await call("GET", this.path));
  }

  set halted(halted) {
    this.#halted = halted;
    this.#enable();
  }

  #changes() {
    const typed = [...this.#rows].map(([light, { input }]) => [light, inUs(input.valueAsNumber)]);
    return Object.fromEntries(typed.filter(([light, us]) => us !== Math.round(this.#state.exposures_us[light])));
  }

  /** What the person has changed stays, and every other field follows the file. */
  #show(state) {
    const kept = this.#state ? this.#changes() : {};
    const lights = Object.keys(state.exposures_us);
    if (lights.join() !== [...this.#rows.keys()].join()) this.#build(lights);
    if (state.stamp !== this.#state?.stamp) this.#pending = null;
    this.#state = state;
    for (const [light, { input, now }] of this.#rows) {
      now.textContent = inMs(state.exposures_us[light]);
      if (!(light in kept)) input.value = inMs(state.exposures_us[light]);
    }
    this.#enable();
    this.onState(state);
    if (state.in_use.switching) setTimeout(() => this.#poll(), SWITCH_POLL_MS);
  }

  async #poll() {
    try {
      this.#show(await (await request("GET", this.path)).json());
    } catch {
      setTimeout(() => this.#poll(), 4 * SWITCH_POLL_MS);
    }
  }

  #build(lights) {
    const limits = { type: "number", min: 0.01, max: 1000, step: "any", required: "", autocomplete: "off" };
    this.#rows = new Map(lights.map((light) => [light, {
      input: html("input", { ...limits, "aria-label": `New exposure of ${light}`, oninput: () => this.#note(light, "") }),
      now: html("td", { class: "number" }),
      note: html("td", { colspan: 3, hidden: "" }),
    }]));
    byId("exposure-rows").replaceChildren(...[...this.#rows].flatMap(([light, { input, now, note }]) => [
      html("tr", {}, html("td", {}, light), now, html("td", { class: "number" }, input)),
      html("tr", { class: "note" }, note),
    ]));
  }

  #note(light, text, isWarning = false) {
    Object.assign(this.#rows.get(light)?.note ?? {}, { textContent: text, hidden: !text, className: isWarning ? "warning" : "" });
  }

  #fill(exposuresUs) {
    for (const [light, us] of Object.entries(exposuresUs)) {
      if (this.#rows.has(light)) this.#rows.get(light).input.value = inMs(us);
      this.#note(light, "");
    }
    this.#edited();
  }

  #showFound(results) {
    this.#fill(Object.fromEntries(results.filter((each) => each.found_us).map((each) => [each.light, each.found_us])));
    for (const { light, exposure_us: was, found_us: found, note } of results) {
      this.#note(light, found === was ? `Good as it is. ${note}` : found ? note : `Not found. ${note}`, found !== was);
    }
  }

  #edited() {
    this.#pending = null;
    this.#saved = false;
    this.#enable();
  }

  async #showEffect() {
    const [changes, { stamp }] = [this.#changes(), this.#state];
    const effect = await call("POST", `${this.path}/effect`, { exposures_us: changes });
    if (JSON.stringify(changes) !== JSON.stringify(this.#changes())) return;
    this.#pending = { exposures_us: changes, stamp, even_unqualified: effect.voids_qualification };
    const grave = (index) => (index === 0 && effect.voids_qualification ? { class: "standing warning" } : {});
    byId("consequences").replaceChildren(...effect.consequences.map((text, index) => html("p", grave(index), text)));
    this.#enable();
    byId("effect").scrollIntoView({ block: "end" });
  }

  async #save() {
    let state;
    try {
      state = await call("PUT", this.path, this.#pending);
    } catch (error) {
      // Someone else may have saved. Show their values beside these, to be decided on again.
      if (error.status === 409) await this.load();
      throw error;
    }
    this.#saved = true;
    for (const light of this.#rows.keys()) this.#note(light, "");
    this.#show(state);
  }

  #enable() {
    if (!this.#state) return;
    const { exposures_us: inFile, earlier_us: earlier, in_use: inUse } = this.#state;
    const changes = this.#changes();
    const hasChanges = Object.keys(changes).length > 0;
    const lags = Object.entries(inFile).some(([light, us]) => inUse.exposures_us[light] !== us);
    for (const [light, { input }] of this.#rows) input.classList.toggle("is-changed", light in changes);
    for (const id of ["search", "from-parts", "confirm"]) byId(id).disabled = !this.#halted;
    byId("save").disabled = !this.#halted || !hasChanges;
    byId("earlier").hidden = !earlier;
    byId("use").hidden = !lags || inUse.switching;
    byId("effect").hidden = !this.#pending;
    byId("exposure-actions").hidden = Boolean(this.#pending);
    byId("exposure-state").className = lags && !inUse.switching ? "standing warning" : "";
    if (inUse.switching) say("exposure-state", "In the recipe's file. The cell is loading it…");
    else if (lags) say("exposure-state", `The cell still runs other exposures than the file's. ${inUse.problem ?? ""}`);
    else say("exposure-state", this.#saved && !hasChanges ? "Saved, and in use from the next part" : "");
  }
}
