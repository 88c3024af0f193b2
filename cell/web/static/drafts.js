// A part's labels as the person has them, beside those that are stored.
// A face's drawing is null while it is unlabelled. Its `defect` is the kind that rejects it, null
// if it is good, and undefined until the person has said which.
import { call, Refusal, send } from "./api.js";
import { words } from "./dom.js";

/** The kind of a flaw that the cell could not name. */
export const UNKNOWN = "unknown";

const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const shapesOf = (drawing) => drawing?.shapes ?? [];
const without = (shapes, others) => {
  const keys = new Set(others.map((shape) => JSON.stringify(shape)));
  return shapes.filter((shape) => !keys.has(JSON.stringify(shape)));
};
const alike = (a, b) => a?.defect === b?.defect && same(shapesOf(a), shapesOf(b));
const drawingOf = (defect, shapes) => (defect === undefined && !shapes.length ? null : { defect, shapes });
const likeliestReject = (shapes) => shapes.find((shape) => !shape.tolerated && shape.kind !== UNKNOWN)?.kind;
const marks = (shapes, kind) => shapes.some((shape) => shape.kind === kind);

/** Theirs, with what I have drawn and erased since `base`. Where we disagree, a person chooses. */
function merged(base, mine, theirs) {
  if (alike(mine, base)) return theirs;
  const kept = without(shapesOf(theirs), without(shapesOf(base), shapesOf(mine)));
  const shapes = [...kept, ...without(shapesOf(mine), [...shapesOf(base), ...kept])];
  const [before, my, their] = [base, mine, theirs].map((drawing) => drawing?.defect);
  const defect = my === before ? their : their === before || their === my || (my && their) ? my : undefined;
  return drawingOf(defect && shapes.length && !marks(shapes, defect) ? undefined : defect, shapes);
}

export class Drafts {
  onChange = () => {};
  #path;
  #key;
  /** By face: { drawing, stored, revision, earlier }. Drawings are replaced, never altered. */
  #faces = new Map();
  #saving = Promise.resolve();

  /** Takes up what this tab left unsaved under `key`, as before a reload. */
  constructor(path, key) {
    [this.#path, this.#key] = [path, key];
    for (const [face, draft] of JSON.parse(sessionStorage.getItem(key) ?? "[]")) {
      this.#faces.set(face, { ...draft, earlier: [draft.stored] });
    }
  }

  /** By face. */
  get drawings() {
    return Object.fromEntries([...this.#faces].map(([face, { drawing }]) => [face, drawing]));
  }

  get unsaved() {
    return [...this.#faces].filter(([, { drawing, stored }]) => !alike(drawing, stored)).map(([face]) => face);
  }

  /** Takes in the stored labels, and keeps what is unsaved. */
  receive(labels) {
    for (const [face, answer] of Object.entries(labels)) {
      if (!this.#faces.has(face)) this.#faces.set(face, { drawing: null, stored: null, revision: null, earlier: [] });
      const draft = this.#faces.get(face);
      const revision = answer?.revision ?? null;
      if (revision === draft.revision) continue;
      const stored = answer && { defect: answer.defect, shapes: answer.shapes };
      const rebased = (drawing) => merged(draft.stored, drawing, stored);
      Object.assign(draft, { drawing: rebased(draft.drawing), earlier: draft.earlier.map(rebased), stored, revision });
    }
    this.#changed();
  }

  /** Drawing may suggest that the face is a reject, but never that it is good. */
  setShapes(face, shapes) {
    const before = this.#faces.get(face).drawing;
    let defect = before?.defect;
    if (defect === null && !before.shapes.length && shapes.some((shape) => !shape.tolerated)) defect = undefined;
    else if (defect ? !marks(shapes, defect) : defect === undefined && !likeliestReject(shapesOf(before))) {
      defect = likeliestReject(shapes);
    }
    this.#set(face, drawingOf(defect, shapes));
  }

  choose(face, defect) {
    this.#set(face, { defect, shapes: shapesOf(this.#faces.get(face).drawing) });
  }

  unlabel(face) {
    this.#set(face, null);
  }

  canUndo(face) {
    return this.#faces.get(face)?.earlier.length > 0;
  }

  undo(face) {
    const draft = this.#faces.get(face);
    draft.drawing = draft.earlier.pop();
    this.#changed();
  }

  /** One save at a time. A decision on the part answers for faces on which nothing is chosen. */
  save(decision) {
    const saving = this.#saving.then(async () => {
      const wanted = this.unsaved.map((face) => [face, this.#complete(face, decision)]);
      for (const [face, drawing] of wanted) await this.#store(face, drawing);
    });
    this.#saving = saving.catch(() => {});
    return saving;
  }

  #complete(face, decision) {
    const { drawing } = this.#faces.get(face);
    if (marks(shapesOf(drawing), UNKNOWN)) {
      throw new Refusal(`Not saved: a flaw on face ${words(face)} has no kind. Choose one, then Name, and tap the flaw`);
    }
    if (!drawing || drawing.defect !== undefined) return drawing;
    const defect = { accept: null, reject: likeliestReject(drawing.shapes) }[decision];
    if (defect === undefined) {
      throw new Refusal(`Not saved: choose beside "Save labels" whether face ${words(face)} is good`);
    }
    this.choose(face, defect);
    return this.#faces.get(face).drawing;
  }

  async #store(face, drawing) {
    const draft = this.#faces.get(face);
    const { revision } = draft;
    const path = `${this.#path}/labels/${encodeURIComponent(face)}`;
    try {
      const shapes = shapesOf(drawing).map(({ kind, rings, width }) => ({ kind, rings, width }));
      const answer = await (drawing
        ? send("PUT", path, { defect: drawing.defect, shapes, revision })
        : send("DELETE", `${path}?revision=${revision}`));
      Object.assign(draft, { stored: drawing, revision: JSON.parse(answer.headers.get("ETag")) });
    } catch (error) {
      if (error.status !== 409) throw error;
      this.receive(await call("GET", `${this.#path}/labels`));
      const advice = draft.revision === revision ? "" : ". Your changes are now shown with theirs: check, and try again";
      throw new Refusal(`Not saved: ${error.message}${advice}`);
    }
    this.#changed();
  }

  #set(face, drawing) {
    const draft = this.#faces.get(face);
    draft.earlier.push(draft.drawing);
    draft.drawing = drawing;
    this.#changed();
  }

  #changed() {
    this.onChange();
    const drafts = this.unsaved.map((face) => [face, { ...this.#faces.get(face), earlier: undefined }]);
    if (drafts.length) sessionStorage.setItem(this.#key, JSON.stringify(drafts));
    else sessionStorage.removeItem(this.#key);
  }
}
