// Finer cells within a heatmap's patches: laying them out, painting them, and saying what they are.

import { length, probability, signed } from "../format.mjs";
import { Cells } from "./cells.mjs";
import { HEAT, steps, times } from "./heat.mjs";
import { scene } from "./scene.mjs";

// Refined regions may lie far apart, and one picture of them all would be huge.
const PART_PATCHES = 64;

/** The server's row per patch -> `parts`, each a grid of cells with their values, and `refined` patches. */
export function layOut(arrays) {
  const [{ cells, method }, patches] = [arrays.summary, scene.map.cells];
  const [groups, refined, each, side] = [new Map(), new Set(), cells ** 2, patches.side / cells];
  for (let row = 0; row < arrays.xy.length / 2; row++) {
    const [x, y] = arrays.xy.subarray(2 * row, 2 * row + 2);
    const key = [x, y].map((at) => Math.floor(at / patches.side / PART_PATCHES)).join();
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(row);
    refined.add(patches.patchAt({ x, y }));
  }
  const parts = [...groups.values()].map((rows) => {
    const xy = new Float64Array(2 * rows.length * each).map((_, at) => {
      const [cell, axis] = [(at >> 1) % each, at % 2];
      const corner = arrays.xy[2 * rows[Math.floor(at / 2 / each)] + axis];
      return corner + side * (axis ? Math.floor(cell / cells) : cell % cells);
    });
    const part = { grid: new Cells(xy, side), painted: [] };
    for (const name of Object.keys(HEAT).filter((name) => arrays[name])) {
      part[name] = new Float32Array(rows.length * each).map(
        (_, at) => arrays[name][rows[Math.floor(at / each)] * each + (at % each)],
      );
    }
    return part;
  });
  return { method, cells, parts, refined };
}

/** The finer cells, if this layer is drawn with any. */
export const fineShown = (layer) =>
  layer.finer && scene.fine?.shown && scene.fine.parts?.length ? scene.fine : null;

export function paintFine(context, stage, heat) {
  for (const part of scene.fine.parts) {
    if (part.painted[0] !== heat || part.painted[1] !== scene.cutoff) {
      const step = steps(heat, part);
      part.painted = [heat, scene.cutoff, part.grid.picture((cell) => heat.colours.packed[step(cell)] ?? 0)];
    }
    context.save();
    part.grid.fill(context, stage, part.painted[2]);
    context.restore();
  }
}

const cellSize = () => length(Math.round(scene.model.patch_um / scene.fine.cells));

export function fineNote() {
  const patch = length(scene.model.patch_um);
  const how =
    scene.fine.method === "dense"
      ? `Dense map: each ${cellSize()} square is smoothed over about ${patch}, which softens extremes.`
      : `Overlapping patches: each ${cellSize()} square shows the ${patch} patch around it.`;
  return `${how} It does not resolve single cells, and has no part in the call.`;
}

/** A title and the values of the finer cell at a level-0 point, or null. */
export function fineLines(point) {
  for (const part of scene.fine.parts) {
    const cell = part.grid.patchAt(point);
    if (cell < 0 || Number.isNaN(part.prediction[cell])) continue;
    const value = (name) => HEAT[name].scale(part).value(cell);
    const values = [
      part.attention && `Attention ${times(value("attention"))}`,
      `Prediction ${probability(value("prediction"))}`,
      `Evidence ${signed(value("evidence"))}`,
    ];
    return [`This ${cellSize()} square`, values.filter(Boolean).join(" · ")];
  }
  return null;
}
