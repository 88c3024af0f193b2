// The first step of the Limits page: choosing a face or zone, its limits, and painting it.
import { attempt, call, Refusal, showRefusal } from "./api.js";
import { all, byId, html, say, svg } from "./dom.js";
import { Fields } from "./limits-fields.js";
import { ringOf, ZonePainter } from "./zone-painter.js";

const NAME = /^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$/;
const PLANNERS = "unreachable-";

export class Editor {
  #sheet;
  #address;
  #onEdit;
  #fields = new Fields(byId("fields"), () => this.#edited());
  #painter = new ZonePainter(byId("part"));
  /** Neither a face nor a zone means all faces. */
  #place = {};
  /** For the chosen zone, while it has no area. */
  #rules = null;
  /** Those rules as they began. Until they are changed, the zone takes those of each face that it is put on. */
  #untouched = null;
  #tool = "look";
  #undoable = [];
  #mistakes = [];
  /** Strokes are sent one by one, since each builds on the last. */
  settled = Promise.resolve();

  constructor(sheet, address, onEdit) {
    [this.#sheet, this.#address, this.#onEdit] = [sheet, address, onEdit];
    const painter = this.#painter;
    painter.zonesOn = (face) => this.#zonesOn(face);
    painter.onStroke = (stroke, erase) => this.#stroke(stroke, erase);
    painter.onTap = (hit) => hit && this.#choose(this.#placeAt(hit));
    byId("place").onchange = ({ target }) => this.#lookAt(JSON.parse(target.value));
    for (const button of all("[data-tool]")) button.onclick = () => this.#take(button.dataset.tool);
    byId("erase").onclick = () => this.#take(this.#tool === "look" ? "brush" : this.#tool, !painter.erase);
    byId("brush-size").oninput = ({ target }) => (painter.radiusPx = target.valueAsNumber);
    byId("undo").onclick = () => this.#inTurn(() => this.#undo());
    byId("remove-zone").onclick = () => this.#inTurn(() => this.#remove());
    byId("new-zone").onclick = () => this.#askForName(true);
    byId("naming").querySelector("[type=button]").onclick = () => this.#askForName(false);
    byId("naming").onsubmit = attempt(({ target }) => this.#begin(target.elements.zone.value.trim()));
    byId("excluded").onchange = byId("because").oninput = () => this.#exclude();
  }

  open(state, shape) {
    this.#fields.build(state);
    this.#painter.show(shape);
    this.show();
  }

  /** After the sheet was changed from elsewhere. */
  refresh() {
    const { face, zone } = this.#place;
    const exists = zone ? this.#rules || this.#sheet.zoneNames.includes(zone) : !face || face in this.#sheet.faces;
    this.#undoable = [];
    if (exists) this.show();
    else this.#choose({});
  }

  showMistakes(mistakes) {
    this.#mistakes = mistakes;
    const { face, zone } = this.#place;
    const here = mistakes.filter((each) => (each.zone ?? undefined) === zone && (!face || each.face === face));
    this.#fields.mark(here.map(({ key }) => key));
    say("mistake", mistakes.length ? mistakeText(here[0] ?? mistakes[0]) : "");
  }

  show() {
    const { face, zone } = this.#place;
    const faces = Object.keys(this.#sheet.faces);
    const option = (place, text) => html("option", { value: JSON.stringify(place) }, text);
    byId("place").replaceChildren(
      option({}, faces.length > 1 ? "All faces" : `Face ${faces[0]}`),
      ...(faces.length > 1 ? faces : []).map((name) => option({ face: name }, `Face ${name}`)),
      ...this.#zoneNames.map((name) => option({ zone: name }, `Zone ${name}`)),
    );
    byId("place").value = JSON.stringify(this.#place);
    const members = this.#members();
    const because = members[0]?.rules.excluded_because ?? null;
    byId("remove-zone").hidden = byId("exclusion").hidden = !zone;
    byId("excluded").checked = because !== null;
    byId("because").hidden = because === null;
    if (byId("because").value !== because) byId("because").value = because ?? "";
    byId("fields").hidden = because !== null;
    this.#fields.show(members);
    say("about-place", this.#about());
    for (const button of all("[data-tool]")) {
      button.disabled = !zone && button.dataset.tool !== "look";
      button.ariaPressed = button.dataset.tool === this.#tool;
    }
    byId("erase").disabled = !zone;
    byId("erase").ariaPressed = this.#painter.erase;
    byId("brush-size").disabled = this.#tool !== "brush";
    byId("undo").disabled = !this.#undoable.length;
    byId("legend").replaceChildren(...this.#legend());
    Object.assign(this.#painter, { chosenFace: face, colour: this.#colourOf(zone, because !== null) });
    this.#painter.repaint();
    this.showMistakes(this.#mistakes);
  }

  get #zoneNames() {
    const names = new Set([...this.#sheet.zoneNames, this.#place.zone]);
    return [...names].filter((name) => name && !name.startsWith(PLANNERS));
  }

  #colourOf(zone, excluded) {
    return ZonePainter.colourOf(Math.max(this.#zoneNames.toSorted().indexOf(zone), 0), excluded);
  }

  #zonesOn(face) {
    const zones = (this.#sheet.faces[face]?.zones ?? []).map(({ name, regions, excluded_because: because }) => {
      const excluded = because !== null;
      return { name, regions, excluded, colour: this.#colourOf(name, excluded), chosen: name === this.#place.zone };
    });
    // What is not inspected stays so under any zone.
    return zones.toSorted((one, other) => one.excluded - other.excluded || one.chosen - other.chosen);
  }

  #legend() {
    const zones = Object.keys(this.#sheet.faces).flatMap((face) => this.#zonesOn(face));
    const colours = new Map(zones.map(({ name, colour, excluded }) => [excluded ? "not inspected" : name, colour]));
    const swatch = (fill) => svg("svg", { viewBox: "0 0 9 9" }, svg("rect", { width: 9, height: 9, fill, stroke: "#8d939c" }));
    return [...colours].map(([name, colour]) => html("span", {}, swatch(colour), name));
  }

  #about() {
    const { zone } = this.#place;
    if (!zone) return `A flaw is a defect from these sizes on.${this.#zoneNames.length ? " Zones keep their own limits." : ""}`;
    const faces = this.#sheet.pieces(zone).map(([face]) => face);
    const rule = byId("excluded").checked ? "No flaw counts here." : "A zone's limits replace the face's.";
    return faces.length ? `On ${faces.join(", ")}. ${rule}` : "Paint the zone on the part. Two fingers move and zoom it.";
  }

  #members() {
    const { faces, base } = this.#sheet;
    const { face, zone } = this.#place;
    if (!zone) return (face ? [face] : Object.keys(faces)).map((name) => ({ rules: faces[name], stored: base[name] }));
    const stored = new Map(this.#sheet.pieces(zone, base));
    const pieces = this.#sheet.pieces(zone).map(([name, rules]) => ({ rules, stored: stored.get(name) ?? faces[name] }));
    return pieces.length ? pieces : this.#rules ? [{ rules: this.#rules }] : [];
  }

  #placeAt({ face, point }) {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    const holds = (region) => context.isPointInPath(new Path2D(`M${ringOf(region).join(" ")}Z`), ...point);
    const zone = this.#zonesOn(face).findLast(({ name, regions }) => !name.startsWith(PLANNERS) && regions.some(holds));
    return zone ? { zone: zone.name } : Object.keys(this.#sheet.faces).length > 1 ? { face } : {};
  }

  #lookAt(place) {
    this.#choose(place);
    const [face, piece] = this.#sheet.pieces(place.zone)[0] ?? [place.face];
    if (face) this.#painter.lookAt(face, piece && ringOf(piece.regions[0])[0]);
  }

  #choose(place, rules = null) {
    [this.#place, this.#rules] = [place, rules];
    this.#take(rules ? "brush" : "look");
  }

  #take(tool, erase = false) {
    this.#tool = this.#painter.tool = tool;
    this.#painter.erase = erase;
    this.show();
  }

  #askForName(asking) {
    const form = byId("naming");
    form.hidden = !asking;
    form.reset();
    if (asking) form.elements.zone.focus();
  }

  #begin(zone) {
    if (!NAME.test(zone)) throw new Refusal("A zone's name has only A–Z, a–z, 0–9, - and _, and starts with a letter or digit");
    if (zone.startsWith(PLANNERS) || this.#zoneNames.includes(zone)) throw new Refusal(`The name ${zone} is taken`);
    const faces = this.#sheet.faces;
    const { limits } = faces[this.#place.face ?? Object.keys(faces)[0]];
    this.#askForName(false);
    this.#choose({ zone }, { limits: { ...limits }, paint_limits: {}, excluded_because: null });
    this.#untouched = JSON.stringify(this.#rules);
  }

  #exclude() {
    const because = byId("excluded").checked ? byId("because").value : null;
    for (const [face, piece] of this.#sheet.pieces(this.#place.zone)) {
      if (because === null && !Object.keys(piece.limits).length) piece.limits = { ...this.#sheet.faces[face].limits };
    }
    for (const { rules } of this.#members()) rules.excluded_because = because;
    this.show();
    this.#edited();
  }

  #inTurn(action) {
    const done = this.settled.then(action).catch(showRefusal);
    this.settled = done.catch(reportError);
    return this.settled;
  }

  #stroke(stroke, erase) {
    const [{ zone }, first] = [this.#place, this.#rules];
    const isUntouched = JSON.stringify(first) === this.#untouched;
    return this.#inTurn(async () => {
      const areas = await call("POST", `${this.#address}/stroke`, { areas: this.#sheet.areas(zone), stroke, erase });
      const pieces = this.#sheet.pieces(zone);
      const rules = pieces[0]?.[1] ?? first;
      if (!rules) return;
      const ofFace = (face) => ({ ...rules, limits: this.#sheet.faces[face].limits });
      this.#reshape(zone, areas, !pieces.length && isUntouched ? ofFace : () => rules);
    });
  }

  #reshape(zone, areas, rulesOn) {
    const pieces = structuredClone(this.#sheet.pieces(zone));
    this.#undoable.push({ zone, pieces });
    this.#sheet.reshape(zone, areas, rulesOn);
    if (zone === this.#place.zone && pieces.length) this.#rules = pieces[0][1];
    this.show();
    this.#edited();
  }

  #remove() {
    const { zone } = this.#place;
    this.#choose({});
    this.#reshape(zone, {});
  }

  #undo() {
    if (!this.#undoable.length) return;
    const { zone, pieces } = this.#undoable.pop();
    const [rules, before] = [this.#sheet.pieces(zone)[0]?.[1], new Map(pieces)];
    this.#sheet.reshape(zone, Object.fromEntries(pieces.map(([face, { regions }]) => [face, regions])), (face) => before.get(face));
    if (zone !== this.#place.zone) this.#choose({ zone });
    this.#rules = rules ?? null;
    this.show();
    this.#edited();
  }

  #edited() {
    this.#sheet.keep();
    this.#onEdit();
  }
}

export function mistakeText({ face, zone, key, message }) {
  return [zone ? `Zone ${zone}` : face && `Face ${face}`, key, message].filter(Boolean).join(": ");
}
