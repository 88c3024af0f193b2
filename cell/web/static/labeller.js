// Drawing flaws. Strokes are kept in the face's own units, whichever view they were drawn on.
import { attempt, toast } from "./api.js";
import { all, byId, say, words } from "./dom.js";
import { UNKNOWN } from "./drafts.js";
import { distance, scaleAt } from "./geometry.js";

const LINE_WIDTHS = { mm: [0.5, 1, 2, 4], px: [3, 6, 12, 24] };
const LEAST_STEP_PX = 0.5;
/** Storing moves an outline by up to a cell of the face's grid. */
const STORED_WITHIN = { mm: 0.4, px: 1.5 };
const ADDED_KINDS = "added-kinds";
// Values in the list of what a face is. No kind begins with a dash.
const [GOOD, UNLABELLED, UNDECIDED] = ["", "-unlabelled", "-undecided"];

/** Whether the shapes already mark all of the mask's border. */
function covers(shapes, mask, slack) {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d");
  canvas.lineJoin = canvas.lineCap = "round";
  const paths = shapes.map(({ rings }) => new Path2D(rings.map((ring) => `M${[...ring, ring[0]].join(" ")}`).join("")));
  canvas.lineWidth = 2 * slack;
  const marked = (point) => (path, n) =>
    !shapes[n].width && (canvas.isPointInPath(path, ...point, "evenodd") || canvas.isPointInStroke(path, ...point));
  const corners = shapes.flatMap((shape) => shape.rings.flat());
  // A mask of one cell has no border to stroke.
  const isCorner = (point) => corners.some((corner) => distance(corner, point) <= slack);
  return mask.rings.flat().every((point) => paths.some(marked(point)) || isCorner(point));
}

export class Labeller {
  #viewer;
  #drafts;
  #tool = "move";
  #kind;
  /** What the finger is drawing or resting on. Nothing changes until it lifts. */
  #stroke = null;
  #touched = null;

  constructor(viewer, drafts) {
    [this.#viewer, this.#drafts] = [viewer, drafts];
    viewer.onView = () => this.#take(this.#tool);
    drafts.onChange = () => this.#refresh();
    for (const button of all("[data-tool]")) button.onclick = () => this.#take(button.dataset.tool);
    byId("undo").onclick = () => drafts.undo(this.#face);
    byId("adopt").onclick = () => this.#adopt();
    byId("kind").onchange = ({ target }) => (target.value ? this.#chooseKind(target.value) : this.#askForKind());
    byId("defect").onchange = ({ target: { value } }) =>
      value === UNLABELLED ? drafts.unlabel(this.#face) : drafts.choose(this.#face, value || null);
    byId("save").onclick = attempt(() => this.#save());
    this.#kind = byId("kind").value;
    drafts.receive(viewer.labels);
    if (drafts.unsaved.length) toast("Your drawing is as you left it, and not saved yet");
  }

  get #face() {
    return this.#viewer.view.face;
  }

  get #drawing() {
    return this.#drafts.drawings[this.#face];
  }

  get #shapes() {
    return this.#drawing?.shapes ?? [];
  }

  async #save() {
    if (!this.#drafts.unsaved.length) {
      return toast(this.#drawing ? "Nothing has changed" : "Nothing to save. Draw a flaw, or choose what this face is");
    }
    await this.#drafts.save();
    toast(this.#drafts.unsaved.length ? "Not saved: what you changed meanwhile. Save again" : "Labels saved");
  }

  #adopt() {
    const slack = STORED_WITHIN[this.#viewer.view.unit];
    const masks = this.#viewer.masks.filter((mask) => mask.face === this.#face);
    // Of any kind, since the person may have renamed the copy.
    const fresh = masks.filter((mask) => !covers(this.#shapes, mask, slack));
    if (!fresh.length) return toast("Every mask is marked already");
    const copies = fresh.map(({ kind, rings, verdict }) => ({ kind, rings, width: null, tolerated: verdict === "OK" }));
    this.#drafts.setShapes(this.#face, [...this.#shapes, ...copies]);
    if (fresh.some((mask) => mask.kind === UNKNOWN)) {
      toast("The cell could not name every flaw. Choose a kind, then Name, and tap the flaw");
    }
  }

  /** Not by `prompt`, which would block Stop. */
  #askForKind() {
    const [list, field] = [byId("kind"), byId("new-kind")];
    [list.hidden, field.hidden, field.value] = [true, false, ""];
    field.focus();
    field.onkeydown = ({ key }) => {
      if (key === "Escape") field.value = "";
      if (key === "Escape" || key === "Enter") field.blur();
    };
    field.onblur = () => {
      [list.hidden, field.hidden] = [false, true];
      this.#chooseKind(this.#addKind(field.value));
    };
  }

  #addKind(typed) {
    const name = typed.trim().toLowerCase().replace(/[\s-]+/g, "_");
    if (name === UNKNOWN) toast("That is no kind of flaw");
    else if (/^[\p{L}\p{N}_]{1,64}$/u.test(name)) {
      sessionStorage.setItem(ADDED_KINDS, JSON.stringify([...this.#addedKinds, name]));
      return name;
    } else if (name) toast("A kind has up to 64 letters, digits, spaces or dashes");
    return this.#kind;
  }

  /** Once a kind is in a saved label, the station offers it to everyone. */
  get #addedKinds() {
    return JSON.parse(sessionStorage.getItem(ADDED_KINDS) ?? "[]");
  }

  #chooseKind(kind) {
    this.#kind = kind;
    this.#refresh();
  }

  #take(tool) {
    this.#tool = tool;
    this.#stroke = this.#touched = null;
    this.#refresh();
  }

  #pen = {
    begin: (point, target) => {
      if (["remove", "name"].includes(this.#tool)) {
        this.#touched = this.#shapes[target.closest("[data-shape]")?.dataset.shape];
        return;
      }
      const width = this.#tool === "line" ? +byId("line-width").value : null;
      this.#stroke = { kind: this.#kind, rings: [[this.#viewer.onFace(point)]], width };
      // Not now: that would remove a shape under the finger before its touchstart reaches the stage.
      requestAnimationFrame(() => this.#show());
    },
    extend: (point) => {
      const ring = this.#stroke?.rings[0];
      const next = this.#viewer.onFace(point);
      if (!ring || distance(next, ring.at(-1)) * scaleAt(this.#viewer.geometry, next) < LEAST_STEP_PX) return;
      ring.push(next);
      this.#show();
    },
    end: () => {
      const [stroke, touched] = [this.#stroke, this.#touched];
      this.#pen.cancel();
      if (touched) {
        const replacement = this.#tool === "name" ? [{ ...touched, kind: this.#kind }] : [];
        this.#drafts.setShapes(this.#face, this.#shapes.flatMap((shape) => (shape === touched ? replacement : [shape])));
      } else if (stroke && !stroke.width && stroke.rings[0].length < 3) {
        toast("Drag around the flaw. For a speck, tap it with Line");
      } else if (stroke) {
        this.#drafts.setShapes(this.#face, [...this.#shapes, stroke]);
      }
    },
    cancel: () => {
      this.#stroke = this.#touched = null;
      this.#show();
    },
  };

  #show() {
    const drawn = this.#stroke && { [this.#face]: { shapes: [...this.#shapes, this.#stroke] } };
    this.#viewer.labels = { ...this.#drafts.drawings, ...drawn };
    this.#viewer.drawShapes();
  }

  #refresh() {
    const { geometry, stage, masks } = this.#viewer;
    byId("drawing").disabled = byId("defect").disabled = !geometry;
    byId("labelling").disabled = false;
    stage.pen = geometry && this.#tool !== "move" ? this.#pen : null;
    stage.node.classList.toggle("drawing", stage.pen !== null);
    for (const button of all("[data-tool]")) button.setAttribute("aria-pressed", button.dataset.tool === this.#tool);
    byId("undo").disabled = !this.#drafts.canUndo(this.#face);
    byId("adopt").disabled = !masks.some((mask) => mask.face === this.#face);
    this.#offerWidths();
    this.#offerDefects(this.#offerKinds());
    this.#sayState();
    this.#show();
  }

  #offerWidths() {
    const widths = byId("line-width");
    const unit = this.#viewer.view.unit;
    widths.hidden = this.#tool !== "line";
    if (widths.dataset.unit === unit) return;
    widths.dataset.unit = unit;
    widths.replaceChildren(...LINE_WIDTHS[unit].map((width) => new Option(`${width} ${unit}`, width)));
  }

  #offerKinds() {
    const list = byId("kind");
    const offered = () => [...list.options].map((option) => option.value).filter(Boolean);
    for (const kind of [...this.#addedKinds, ...this.#shapes.map((shape) => shape.kind)]) {
      if (kind !== UNKNOWN && !offered().includes(kind)) list.lastElementChild.before(new Option(words(kind), kind));
    }
    list.value = this.#kind;
    return offered();
  }

  #offerDefects(allKinds) {
    const drawing = this.#drawing;
    const drawn = this.#shapes.map((shape) => shape.kind);
    const kinds = new Set([...(drawn.length ? drawn : allKinds), drawing?.defect].filter(Boolean));
    kinds.delete(UNKNOWN);
    const undecided = drawing && drawing.defect === undefined;
    byId("defect").replaceChildren(
      ...(undecided ? [Object.assign(new Option("Good, or a reject?", UNDECIDED), { disabled: true })] : []),
      new Option(drawn.length ? "Remove the labels" : "Not labelled", UNLABELLED),
      new Option("The face is good", GOOD),
      ...[...kinds].map((kind) => new Option(`Reject: ${words(kind)}`, kind)),
    );
    byId("defect").value = undecided ? UNDECIDED : drawing ? drawing.defect ?? GOOD : UNLABELLED;
  }

  #sayState() {
    const { unsaved, drawings } = this.#drafts;
    const others = unsaved.filter((face) => face !== this.#face).map(words).join(", ");
    const state = unsaved.length ? `Not saved${others && ` (see face ${others})`}` : this.#drawing ? "Saved" : "Not labelled";
    say("label-state", `${state}. Flaws drawn on this face: ${this.#shapes.length}`);
    const defects = Object.values(drawings).map((drawing) => drawing?.defect);
    const conflict = {
      accept: defects.some(Boolean) && "This part is accepted, but labelled a reject",
      reject: defects.every((defect) => defect === null) && "This part is rejected, but labelled good",
    }[byId("labelling").dataset.decided];
    say("label-conflict", conflict ? `${conflict}. Training leaves it out until the two agree.` : "");
  }
}
