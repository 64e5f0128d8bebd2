// The points by which a selected shape is moved or reshaped.

import { boxOf, distance, isArea, paths, rectangle, withPaths } from "./shapes.mjs";

const APART_PX = 18;
// On a smaller shape, the handle that moves it would cover those that reshape it.
const ROOMY_PX = 40;

function rectangleHandles([ring]) {
  const side = [ring[1][0] - ring[0][0], ring[1][1] - ring[0][1]];
  const dragged = (place) => (to) => rectangle(ring[(place + 2) % 4], to, side);
  return ring.slice(0, 4).map((at, place) => ({ at, drag: dragged(place) }));
}

/** Where corners are crowded only some get a handle, and those between two handles follow both. */
function cornerHandles(geometry, path, scale) {
  const closed = isArea(geometry);
  const corners = closed ? path.length - 1 : path.length;
  const chosen = [0];
  for (let place = 1; place < corners; place++) {
    const apart = distance(path[place], path[chosen.at(-1)]) * scale >= APART_PX;
    if (apart || (!closed && place === corners - 1)) chosen.push(place);
  }
  return chosen.map((place, turn) => {
    const from = chosen[turn - 1] ?? (closed ? chosen.at(-1) - corners : -1);
    const until = chosen[turn + 1] ?? corners;
    const drag = ([x, y]) => {
      const changed = [...path];
      for (let other = from + 1; other < until; other++) {
        const pull = other < place ? (other - from) / (place - from) : (until - other) / (until - place);
        const at = (other + corners) % corners;
        changed[at] = [path[at][0] + pull * (x - path[place][0]), path[at][1] + pull * (y - path[place][1])];
      }
      if (closed) changed[corners] = changed[0];
      return withPaths(geometry, (one) => (one === path ? changed : one));
    };
    return { at: path[place], drag };
  });
}

/** Each is `at` a point, and `drag(point)` gives the geometry that would result. */
export function handlesOf({ kind, geometry }, scale) {
  const { left, top, right, bottom, middle } = boxOf(geometry);
  const shifted =
    ([x, y]) =>
    (path) =>
      path.map((at) => [at[0] + x - middle[0], at[1] + y - middle[1]]);
  const mover = { at: middle, moves: true, drag: (to) => withPaths(geometry, shifted(to)) };
  if (Math.hypot(right - left, bottom - top) * scale < ROOMY_PX) return [mover];
  const all = paths(geometry);
  if (kind === "rectangle") return [...rectangleHandles(all), mover];
  return [...all.flatMap((path) => cornerHandles(geometry, path, scale)), mover];
}
