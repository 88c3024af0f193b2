// The limits and zones that are being edited, by face. They outlast the page, within its tab.

const isRecord = (value) => value !== null && typeof value === "object";

export function same(one, other) {
  if (!isRecord(one) || !isRecord(other)) return one === other;
  const keys = new Set([...Object.keys(one), ...Object.keys(other)]);
  return [...keys].every((key) => same(one[key] ?? null, other[key] ?? null));
}

/** Both people's changes to `base`. Where they clash, mine stands, and its path is noted. */
function merged(base, mine, theirs, clashes, path = []) {
  if (same(mine, base) || same(mine, theirs)) return theirs;
  if (same(theirs, base)) return mine;
  const all = [base, mine, theirs];
  const within = (key, pick) => merged(...all.map(pick), clashes, [...path, key]);
  if (path.length === 2 && path[1] === "zones" && all.every(Array.isArray)) {
    const names = new Set([...theirs, ...mine].map(({ name }) => name));
    return [...names].map((name) => within(name, (zones) => zones.find((zone) => zone.name === name))).filter(Boolean);
  }
  if (all.every((each) => isRecord(each) && !Array.isArray(each))) {
    const keys = new Set([...Object.keys(theirs), ...Object.keys(mine)]);
    const entries = [...keys].map((key) => [key, within(key, (each) => each[key])]);
    return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  }
  clashes.push(path.filter((step) => !["zones", "limits", "paint_limits"].includes(step)).join(", "));
  return mine;
}

export class Sheet {
  /** As stored, and as edited. */
  base = {};
  faces = {};
  stamp = "";
  #key;

  constructor(recipe) {
    this.#key = `limits/${recipe}`;
    Object.assign(this, JSON.parse(sessionStorage.getItem(this.#key)));
  }

  get isEdited() {
    return !same(this.faces, this.base);
  }

  get zoneNames() {
    return [...new Set(Object.values(this.faces).flatMap(({ zones }) => zones.map(({ name }) => name)))];
  }

  /** A zone has a piece on each face that it lies on: [face, piece]. */
  pieces(zone, faces = this.faces) {
    return Object.entries(faces).flatMap(([face, { zones }]) => zones.filter(({ name }) => name === zone).map((piece) => [face, piece]));
  }

  /** Puts the edits, made since `since`, on top of what is stored now. Returns where both changed. */
  rebase({ sheet, stamp }, since = this.base) {
    const clashes = [];
    this.faces = structuredClone(merged(since, this.faces, sheet, clashes));
    Object.assign(this, { base: sheet, stamp });
    this.keep();
    return clashes;
  }

  replace(faces) {
    this.faces = structuredClone(faces);
    this.keep();
  }

  /** Gives a zone these regions, by face. On a face that is new to it, it has `rulesOn(face)`. */
  reshape(zone, areas, rulesOn) {
    for (const [name, face] of Object.entries(this.faces)) {
      const piece = face.zones.find((each) => each.name === zone);
      if (!Object.hasOwn(areas, name)) face.zones = face.zones.filter((each) => each !== piece);
      else if (piece) piece.regions = areas[name];
      else face.zones.push({ ...structuredClone(rulesOn(name)), name: zone, regions: areas[name] });
    }
    this.keep();
  }

  areas(zone) {
    return Object.fromEntries(this.pieces(zone).map(([face, { regions }]) => [face, regions]));
  }

  keep() {
    sessionStorage.removeItem(this.#key);
    try {
      if (this.isEdited) sessionStorage.setItem(this.#key, JSON.stringify(this));
    } catch {
      // Too large to keep. It is still on the page.
    }
  }
}
