// The geometry of GeoJSON lines and polygons, in level-0 pixels. Points are [x, y].

import { count } from "../format.mjs";

const DEPTH = { LineString: 0, MultiLineString: 1, Polygon: 1, MultiPolygon: 2 };

export const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

export const polygon = (corners) => ({ type: "Polygon", coordinates: [[...corners, corners[0]]] });

export const isArea = ({ type }) => type.endsWith("Polygon");

/** Every line or ring. */
export const paths = ({ type, coordinates }) => [coordinates].flat(DEPTH[type]);

export function withPaths(geometry, change) {
  const descend = (part, depth) => (depth ? part.map((one) => descend(one, depth - 1)) : change(part));
  return { type: geometry.type, coordinates: descend(geometry.coordinates, DEPTH[geometry.type]) };
}

/** Remembers a function's value for each geometry, which is never changed in place. */
export function once(compute) {
  const known = new WeakMap();
  return (geometry) => known.get(geometry) ?? known.set(geometry, compute(geometry)).get(geometry);
}

const edges = (path) => path.slice(1).map((to, at) => [path[at], to]);

const sum = (values) => values.reduce((total, value) => total + value, 0);

export const boxOf = once((geometry) => {
  const box = { left: Infinity, top: Infinity, right: -Infinity, bottom: -Infinity };
  for (const [x, y] of paths(geometry).flat()) {
    [box.left, box.right] = [Math.min(box.left, x), Math.max(box.right, x)];
    [box.top, box.bottom] = [Math.min(box.top, y), Math.max(box.bottom, y)];
  }
  return { ...box, middle: [(box.left + box.right) / 2, (box.top + box.bottom) / 2] };
});

const ringArea = (ring) => Math.abs(sum(edges(ring).map(([a, b]) => (a[0] - b[0]) * (a[1] + b[1])))) / 2;

/** An area less its holes, or a length. */
export const sizeOf = once((geometry) => {
  if (!isArea(geometry))
    return sum(
      paths(geometry)
        .flatMap(edges)
        .map((edge) => distance(...edge)),
    );
  const polygons = geometry.type === "Polygon" ? [geometry.coordinates] : geometry.coordinates;
  return sum(polygons.map(([shell, ...holes]) => ringArea(shell) - sum(holes.map(ringArea))));
});

const figures = (number) => (number >= 100 ? count(Math.round(number)) : number.toPrecision(3));

export function lengthText(pixels, mpp) {
  if (!mpp) return `${figures(pixels)} px`;
  return pixels * mpp < 999.5 ? `${figures(pixels * mpp)} µm` : `${((pixels * mpp) / 1000).toFixed(2)} mm`;
}

export function sizeText(geometry, mpp) {
  const size = sizeOf(geometry);
  if (!isArea(geometry)) return lengthText(size, mpp);
  if (!mpp) return `${figures(size)} px²`;
  const microns = size * mpp ** 2;
  return microns < 1e4 ? `${figures(microns)} µm²` : `${figures(microns / 1e6)} mm²`;
}

/** A test of whether a point is inside or on the edge. It is quick for many points in few rows. */
export function enclosing(geometry) {
  const [{ left, top, right, bottom }, rows] = [boxOf(geometry), new Map()];
  const all = paths(geometry).flatMap(edges);
  const crossings = (y) =>
    all
      .filter(([a, b]) => a[1] <= y !== b[1] <= y)
      .map(([a, b]) => a[0] + ((y - a[1]) * (b[0] - a[0])) / (b[1] - a[1]))
      .sort((a, b) => a - b);
  const between = (xs, x) => xs.some((from, at) => at % 2 === 0 && from <= x && x <= xs[at + 1]);
  return (x, y) => {
    if (x < left || x > right || y < top || y > bottom) return false;
    if (!rows.has(y)) rows.set(y, [crossings(y), crossings(y - 1e-7)]);
    return rows.get(y).some((xs) => between(xs, x));
  };
}

function distanceToEdge(point, [a, b]) {
  const [dx, dy] = [b[0] - a[0], b[1] - a[1]];
  const along = ((point[0] - a[0]) * dx + (point[1] - a[1]) * dy) / (dx * dx + dy * dy || 1);
  const part = Math.max(0, Math.min(1, along));
  return distance(point, [a[0] + part * dx, a[1] + part * dy]);
}

/** The annotation whose outline is within `reach` of a point, or else the smallest around it. */
export function itemAt(items, [x, y], reach) {
  const near = items.filter(({ geometry }) => {
    const { left, top, right, bottom } = boxOf(geometry);
    return x > left - reach && x < right + reach && y > top - reach && y < bottom + reach;
  });
  const touched = ({ geometry }) =>
    paths(geometry)
      .flatMap(edges)
      .some((edge) => distanceToEdge([x, y], edge) < reach);
  const around = near.filter(({ geometry }) => isArea(geometry) && enclosing(geometry)(x, y));
  return near.findLast(touched) ?? around.sort((a, b) => sizeOf(a.geometry) - sizeOf(b.geometry))[0];
}

/** The rectangle with opposite corners `a` and `c`, one of whose sides runs along `direction`. */
export function rectangle(a, c, [dx, dy]) {
  const along = ((c[0] - a[0]) * dx + (c[1] - a[1]) * dy) / (dx * dx + dy * dy);
  const side = [along * dx, along * dy];
  return polygon([a, [a[0] + side[0], a[1] + side[1]], c, [c[0] - side[0], c[1] - side[1]]]);
}
