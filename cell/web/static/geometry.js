// Homographies as rows of three, and points as [x, y].

export function project(matrix, [x, y]) {
  const [u, v, w] = matrix.map((row) => row[0] * x + row[1] * y + row[2]);
  return [u / w, v / w];
}

/** The adjugate, which as a homography is the inverse. */
export function inverse([[a, b, c], [d, e, f], [g, h, i]]) {
  return [
    [e * i - f * h, c * h - b * i, b * f - c * e],
    [f * g - d * i, a * i - c * g, c * d - a * f],
    [d * h - e * g, b * g - a * h, a * e - b * d],
  ];
}

export const distance = ([x, y], [u, v]) => Math.hypot(x - u, y - v);

/** How many pixels one unit of the face covers, around a point on it. */
export function scaleAt(matrix, [x, y]) {
  const here = project(matrix, [x, y]);
  return Math.sqrt(distance(here, project(matrix, [x + 1, y])) * distance(here, project(matrix, [x, y + 1])));
}

/** False behind the camera, where a projection would land somewhere false. */
export const inFront = (matrix, [x, y]) => matrix[2][0] * x + matrix[2][1] * y + matrix[2][2] > 0;

export function circleAround(points) {
  const middle = (values) => (Math.min(...values) + Math.max(...values)) / 2;
  const centre = [0, 1].map((axis) => middle(points.map((point) => point[axis])));
  return [centre, Math.max(...points.map((point) => distance(point, centre)))];
}
