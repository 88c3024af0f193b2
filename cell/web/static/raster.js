// Draws a part's triangles without a graphics card. The view is parallel, so every map in it is affine.

export const NONE = 0, INSPECTED = 1, EXCLUDED = 2, COARSE = 3;
/** A sheet's two sides lie in one plane, and the one that faces us must win. */
const BACK_BIAS_PX = 0.3;
const CREASE_COS = 0.85;
const STEP_PX = 4;
const HATCH_PX = 9;
const LIGHT = [-0.35, -0.55, 0.76];
const BARE = [104, 116, 134];
const EDGE = [225, 230, 238];

export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
export const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
/** Matrices are three rows of four. */
export const apply = (matrix, point) => matrix.map((row) => dot(row, point) + row[3]);
export const chain = (outer, inner) =>
  outer.map((row) => [0, 1, 2, 3].map((n) => dot(row, inner.map((each) => each[n])) + (n === 3 ? row[3] : 0)));

/** Of a turn, mirrored or not, with one scale and a shift. */
export function invert(matrix) {
  const square = dot(matrix[0], matrix[0]);
  const shift = matrix.map((row) => row[3]);
  const columns = [0, 1, 2].map((n) => matrix.map((row) => row[n] / square));
  return columns.map((column) => [...column, -dot(column, shift)]);
}

export class Raster {
  /** Screen: x to the right, y down and z towards us, all in pixels. */
  screenFromTable = null;
  width = 0;
  height = 0;
  #side;
  #normals;
  /** For each triangle, the numbers of the faces that may lie on it. */
  #facesOn;
  #lit;
  #depths;
  #owners;

  constructor(side) {
    this.#side = side;
    const count = side.triangles.length / 3;
    const corner = (n) => side.vertices.slice(3 * side.triangles[n], 3 * side.triangles[n] + 3);
    this.#normals = new Float32Array(3 * count);
    for (let n = 0; n < 3 * count; n += 3) {
      const [a, b, c] = [corner(n), corner(n + 1), corner(n + 2)];
      const normal = cross(b.map((v, axis) => v - a[axis]), c.map((v, axis) => v - a[axis]));
      const length = Math.hypot(...normal) || 1;
      this.#normals.set(normal.map((v) => v / length), n);
    }
    this.#lit = new Float32Array(count);
    this.#facesOn = Array.from({ length: count }, () => []);
    side.faces.forEach((face, number) => face.triangles.forEach((n) => this.#facesOn[n].push(number)));
  }

  /** Finds the nearest triangle at each pixel. */
  project(matrix, width, height) {
    if (width * height !== this.#owners?.length) {
      [this.#depths, this.#owners] = [new Float32Array(width * height), new Int32Array(width * height)];
    }
    Object.assign(this, { screenFromTable: matrix, width, height });
    const [depths, owners, normals] = [this.#depths.fill(-Infinity), this.#owners.fill(-1), this.#normals];
    const { vertices, triangles } = this.#side;
    const at = new Float64Array(vertices.length);
    for (let axis = 0; axis < 3; axis++) {
      const [a, b, c, d] = matrix[axis];
      for (let n = 0; n < at.length; n += 3) at[n + axis] = a * vertices[n] + b * vertices[n + 1] + c * vertices[n + 2] + d;
    }
    const light = [0, 1, 2].map((n) => dot(LIGHT, matrix.map((row) => row[n])) / Math.hypot(...matrix[0].slice(0, 3)));
    for (let n = 0; n < triangles.length; n += 3) {
      const a = 3 * triangles[n], b = 3 * triangles[n + 1], c = 3 * triangles[n + 2];
      const ax = at[a], ay = at[a + 1], bx = at[b] - ax, by = at[b + 1] - ay, cx = at[c] - ax, cy = at[c + 1] - ay;
      const area = bx * cy - by * cx;
      if (!area) continue;
      const isBack = area > 0;
      const lit = light[0] * normals[n] + light[1] * normals[n + 1] + light[2] * normals[n + 2];
      // The sign tells the shader which side it is.
      this.#lit[n / 3] = (isBack ? -1 : 1) * (0.6 + 0.45 * Math.max(0, isBack ? -lit : lit));
      const bz = at[b + 2] - at[a + 2], cz = at[c + 2] - at[a + 2];
      const perX = (bz * cy - cz * by) / area, perY = (cz * bx - bz * cx) / area;
      const depth = at[a + 2] - (isBack ? BACK_BIAS_PX : 0);
      const last = Math.min(height - 1, Math.floor(ay + Math.max(0, by, cy)));
      for (let row = Math.max(0, Math.ceil(ay + Math.min(0, by, cy))); row <= last; row++) {
        const y = row - ay;
        const onB = y * (y - by) <= 0 && by ? (bx * y) / by : NaN;
        const onC = y * (y - cy) <= 0 && cy ? (cx * y) / cy : NaN;
        const between = (y - by) * (y - cy) <= 0 && by !== cy ? bx + ((cx - bx) * (y - by)) / (cy - by) : NaN;
        let from = Infinity, to = -Infinity;
        if (onB === onB) from = to = onB;
        if (onC < from) from = onC;
        if (onC > to) to = onC;
        if (between < from) from = between;
        if (between > to) to = between;
        const end = Math.min(width - 1, Math.floor(ax + to + 1e-6));
        for (let column = Math.max(0, Math.ceil(ax + from - 1e-6)); column <= end; column++) {
          const z = depth + perX * (column - ax) + perY * y, pixel = row * width + column;
          if (z > depths[pixel]) {
            depths[pixel] = z;
            owners[pixel] = n / 3;
          }
        }
      }
    }
  }

  /** Each skin is { width, height, colours, kinds, skinFromTable }, in the order of the faces. */
  shade(skins, pxPerCss) {
    const { width, height } = this;
    const [owners, depths, normals, flat] = [this.#owners, this.#depths, this.#normals, this.#side.flat];
    const image = new ImageData(width, height);
    const out = image.data;
    const tableFromScreen = invert(this.screenFromTable);
    const maps = skins.map((skin) => Float64Array.from(chain(skin.skinFromTable, tableFromScreen).flat()));
    const period = Math.max(4, Math.round(HATCH_PX * pxPerCss));
    const isEdge = (pixel, other) => {
      const a = 3 * owners[pixel], b = 3 * owners[other];
      if (a === b) return false;
      if (b < 0 || Math.abs(depths[pixel] - depths[other]) > STEP_PX * 2) return true;
      return Math.abs(normals[a] * normals[b] + normals[a + 1] * normals[b + 1] + normals[a + 2] * normals[b + 2]) < CREASE_COS;
    };
    for (let y = 1; y < height - 1; y++) {
      for (let x = 1, pixel = y * width + 1; x < width - 1; x++, pixel++) {
        const triangle = owners[pixel];
        if (triangle < 0) continue;
        let kind = NONE, red = BARE[0], green = BARE[1], blue = BARE[2];
        const faces = this.#facesOn[triangle], z = depths[pixel];
        for (let n = 0; this.#lit[triangle] > 0 && n < faces.length && kind === NONE; n++) {
          const map = maps[faces[n]], skin = skins[faces[n]];
          const u = map[0] * x + map[1] * y + map[2] * z + map[3], v = map[4] * x + map[5] * y + map[6] * z + map[7];
          if (!(u >= 0 && v >= 0 && u < skin.width && v < skin.height)) continue;
          const cell = (v | 0) * skin.width + (u | 0);
          kind = skin.kinds[cell];
          if (kind === NONE) continue;
          red = skin.colours[4 * cell];
          green = skin.colours[4 * cell + 1];
          blue = skin.colours[4 * cell + 2];
        }
        // A sheen, or black paint would have no shape.
        let lit = flat ? 1 : Math.abs(this.#lit[triangle]), sheen = flat ? 0 : 22 * lit * lit;
        if (kind === COARSE) {
          if (x % period < period / 3 && y % period < period / 3) (red = BARE[0]), (green = BARE[1]), (blue = BARE[2]), (sheen += 40);
        } else if (kind !== INSPECTED && (x + y) % period < period / 3) lit *= 0.55;
        const isRim = owners[pixel - 1] < 0 || owners[pixel - width] < 0;
        const edge = isRim || isEdge(pixel, pixel + 1) || isEdge(pixel, pixel + width) ? 0.45 : 0;
        out[4 * pixel] = (red * lit + sheen) * (1 - edge) + EDGE[0] * edge;
        out[4 * pixel + 1] = (green * lit + sheen) * (1 - edge) + EDGE[1] * edge;
        out[4 * pixel + 2] = (blue * lit + sheen) * (1 - edge) + EDGE[2] * edge;
        out[4 * pixel + 3] = 255;
      }
    }
    return image;
  }

  /** What shows at a pixel: { table, normal, depth, faces }, or null. */
  at(x, y) {
    const [column, row] = [Math.round(x), Math.round(y)];
    const triangle = column >= 0 && column < this.width ? this.#owners[row * this.width + column] ?? -1 : -1;
    if (triangle < 0) return null;
    const depth = this.#depths[row * this.width + column];
    return {
      depth,
      table: apply(invert(this.screenFromTable), [column, row, depth]),
      normal: this.#normalOf(triangle),
      faces: this.#lit[triangle] > 0 ? this.#facesOn[triangle] : [],
    };
  }

  /** Where a face's point lies on the part: { table, normal }. */
  locate(face, [x, y]) {
    const { vertices, triangles } = this.#side;
    let best = { inside: -Infinity, height: 0, normal: face.face_from_table[2].slice(0, 3) };
    for (const triangle of face.triangles) {
      const corner = (n) => vertices.slice(3 * triangles[3 * triangle + n], 3 * triangles[3 * triangle + n] + 3);
      const [a, b, c] = [0, 1, 2].map((n) => apply(face.face_from_table, corner(n)));
      const span = (p, q) => (p[0] - x) * (q[1] - y) - (p[1] - y) * (q[0] - x);
      const areas = [span(b, c), span(c, a), span(a, b)];
      const shares = areas.map((each) => each / (areas[0] + areas[1] + areas[2]));
      const inside = Math.min(...shares);
      if (inside > best.inside) best = { inside, height: dot(shares, [a[2], b[2], c[2]]), normal: this.#normalOf(triangle) };
    }
    return { table: apply(invert(face.face_from_table), [x, y, best.height]), normal: best.normal };
  }

  #normalOf(triangle) {
    return [...this.#normals.subarray(3 * triangle, 3 * triangle + 3)];
  }
}
