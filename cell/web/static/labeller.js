// Drawing flaws. Strokes are kept in the face's own units, whichever view they were drawn on.
import { attempt, call, toast } from "./api.js";
import { all, byId, say, words } from "./dom.js";
import { distance, scaleAt } from "./geometry.js";

const LINE_WIDTHS = { mm: [0.5, 1, 2, 4], px: [3, 6, 12, 24] };
const LEAST_STEP_PX = 0.5;

export class Labeller {
  #viewer;
  #tool = "move";
  #earlier = [];
  #unsaved = new Set();
  #stroke = null;

  constructor(viewer) {
    this.#viewer = viewer;
    viewer.onView = () => this.#refresh();
    for (const button of all("[data-tool]")) button.onclick = () => this.#take(button.dataset.tool);
    byId("undo").onclick = () => this.#undo();
    byId("adopt").onclick = () => this.#adopt();
    byId("kind").onchange = () => this.#nameKind();
    byId("defect").onchange = ({ target }) => {
      const defect = target.value || null;
      this.#edit((drawing) => (drawing.defect = defect));
    };
    byId("save").onclick = attempt(async () => {
      if (!this.#drawing) this.#edit(() => {});
      await this.#save();
      toast("Labels saved");
    });
    addEventListener("beforeunload", (event) => this.#unsaved.size && event.preventDefault());
    this.#refresh();
  }

  /** Saves what is drawn, so that it agrees with the decision that is about to be made. */
  async settle(decision) {
    const drawn = Object.entries(this.#viewer.labels).filter(([, drawing]) => drawing);
    // A face that is marked good stays good while the reject may lie on another, labelled or not.
    const mayLieElsewhere = Object.values(this.#viewer.labels).some((drawing) => !drawing || drawing.defect);
    for (const [face, drawing] of drawn) {
      const kept = mayLieElsewhere ? drawing.defect : drawing.shapes[0]?.kind ?? null;
      const defect = decision === "accept" ? null : kept;
      if (defect !== drawing.defect) this.#unsaved.add(face);
      drawing.defect = defect;
    }
    await this.#save();
  }

  get #face() {
    return this.#viewer.view.face;
  }

  get #drawing() {
    return this.#viewer.labels[this.#face];
  }

  async #save() {
    for (const face of this.#unsaved) {
      await call("PUT", `${this.#viewer.path}/labels/${face}`, this.#viewer.labels[face]);
      this.#unsaved.delete(face);
    }
    this.#earlier = [];
    this.#refresh();
  }

  #edit(change) {
    this.#earlier.push(structuredClone([this.#viewer.labels, this.#unsaved]));
    const drawing = (this.#viewer.labels[this.#face] ??= { defect: null, shapes: [] });
    const before = drawing.shapes.length;
    change(drawing);
    const kinds = drawing.shapes.map((shape) => shape.kind);
    const lostItsShape = before > kinds.length && drawing.defect && !kinds.includes(drawing.defect);
    if (lostItsShape) drawing.defect = kinds[0] ?? null;
    this.#unsaved.add(this.#face);
    this.#refresh();
  }

  #undo() {
    if (this.#earlier.length) [this.#viewer.labels, this.#unsaved] = this.#earlier.pop();
    this.#refresh();
  }

  #adopt() {
    const masks = this.#viewer.masks.filter((mask) => mask.face === this.#face);
    this.#edit((drawing) => {
      drawing.shapes.push(...masks.map(({ kind, rings }) => ({ kind, rings, width: null })));
      drawing.defect ??= masks.find((mask) => mask.verdict !== "OK")?.kind ?? null;
    });
  }

  /** False if no kind is chosen. */
  #nameKind() {
    const kinds = byId("kind");
    if (kinds.value) return true;
    const name = prompt("Name the kind of flaw")?.trim().toLowerCase().replace(/\s+/g, "_");
    const valid = /^[\p{L}\p{N}_][\p{L}\p{N}_-]{0,63}$/u.test(name ?? "");
    if (valid) kinds.prepend(new Option(words(name), name));
    else if (name) toast("A kind has up to 64 letters, digits, spaces or dashes");
    kinds.selectedIndex = 0;
    this.#refresh();
    return valid;
  }

  #take(tool) {
    if (["outline", "line"].includes(tool) && !this.#nameKind()) return;
    this.#tool = tool;
    this.#refresh();
  }

  #pen = {
    begin: (point, target) => {
      if (this.#tool === "remove") {
        const number = target.closest("[data-shape]")?.dataset.shape;
        if (number) this.#edit((drawing) => drawing.shapes.splice(+number, 1));
        return;
      }
      const width = this.#tool === "line" ? +byId("line-width").value : null;
      const shape = { kind: byId("kind").value, rings: [[this.#viewer.onFace(point)]], width };
      this.#stroke = shape;
      this.#edit((drawing) => {
        if (!drawing.shapes.length) drawing.defect = shape.kind;
        drawing.shapes.push(shape);
      });
    },
    extend: (point) => {
      const ring = this.#stroke?.rings[0];
      const next = this.#viewer.onFace(point);
      if (!ring || distance(next, ring.at(-1)) * scaleAt(this.#viewer.geometry, next) < LEAST_STEP_PX) return;
      ring.push(next);
      this.#viewer.drawShapes();
    },
    end: () => {
      if (this.#stroke && !this.#stroke.width && this.#stroke.rings[0].length < 3) this.#pen.cancel();
      this.#stroke = null;
    },
    cancel: () => {
      if (this.#stroke) this.#undo();
      this.#stroke = null;
    },
  };

  #refresh() {
    const { geometry, stage, masks } = this.#viewer;
    const drawing = this.#drawing;
    byId("drawing").disabled = byId("labelling").disabled = !geometry;
    stage.pen = geometry && this.#tool !== "move" ? this.#pen : null;
    stage.node.classList.toggle("drawing", stage.pen !== null);
    for (const button of all("[data-tool]")) button.setAttribute("aria-pressed", button.dataset.tool === this.#tool);
    this.#offerWidths();
    byId("undo").disabled = !this.#earlier.length;
    byId("adopt").disabled = !masks.some((mask) => mask.face === this.#face);
    const drawn = drawing?.shapes.map((shape) => shape.kind) ?? [];
    const offered = drawn.length ? drawn : [...byId("kind").options].map((option) => option.value);
    const kinds = new Set([...offered, drawing?.defect].filter(Boolean));
    const options = [...kinds].map((kind) => new Option(`Reject: ${words(kind)}`, kind));
    byId("defect").replaceChildren(new Option("The face is good", ""), ...options);
    byId("defect").value = drawing?.defect ?? "";
    const state = this.#unsaved.size ? "Not saved" : drawing ? "Saved" : "Not labelled";
    say("label-state", `${state}. Flaws drawn on this face: ${drawn.length}`);
    this.#viewer.drawShapes();
  }

  #offerWidths() {
    const widths = byId("line-width");
    const unit = this.#viewer.view.unit;
    widths.hidden = this.#tool !== "line";
    if (widths.dataset.unit === unit) return;
    widths.dataset.unit = unit;
    widths.replaceChildren(...LINE_WIDTHS[unit].map((width) => new Option(`${width} ${unit}`, width)));
  }
}
