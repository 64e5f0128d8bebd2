// Each patch's positive share against one measure, as dots in groups, with each group's mean.

import { h } from "../dom.mjs";
import { scene } from "../viewer/scene.mjs";
import { stain, stainName } from "./concordance-stain.mjs";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [268, 116, 34, 7, 96];
const [GROUPS, MOST_DOTS] = [8, 3000];
const QUIET = "#a3abb9";

/** The matched patches in groups along the axis: [{ patches, colour }], and the axis's words. */
function grouped(measure, title) {
  const matched = [...stain.share.keys()].filter((patch) => !Number.isNaN(stain.share[patch]));
  if (typeof measure === "number") {
    const groups = scene.model.prototypes.map(({ colour }, index) => ({
      colour,
      patches: matched.filter((patch) => scene.map.prototype[patch] === index),
    }));
    return { groups, words: "Prototypes, in the order above" };
  }
  const values = scene.map[measure] ?? stain.arrays[measure];
  const ranked = matched.filter((patch) => !Number.isNaN(values[patch]));
  ranked.sort((one, other) => values[one] - values[other]);
  const groups = Array.from({ length: GROUPS }, (_, at) => ({
    colour: "#6cb2ff",
    patches: ranked.slice((at * ranked.length) / GROUPS, ((at + 1) * ranked.length) / GROUPS),
  }));
  return { groups, words: `${title}, ranked from low to high` };
}

export function plot(measure, title) {
  const { groups, words } = grouped(measure, title);
  const [width, height] = [WIDTH, HEIGHT].map((side) => side * devicePixelRatio);
  const ariaLabel = `The ${stainName()} share of each patch. Across: ${words}`;
  const context = h("canvas", { width, height, role: "img", ariaLabel }).getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const y = (share) => BOTTOM - Math.sqrt(share) * (BOTTOM - TOP);
  Object.assign(context, { font: "11px Inter, sans-serif", textBaseline: "middle", textAlign: "right" });
  for (const share of [0, 0.05, 0.25, 1]) {
    Object.assign(context, { fillStyle: "#323945" }).fillRect(LEFT, y(share), WIDTH, 1);
    Object.assign(context, { fillStyle: QUIET }).fillText(`${100 * share}%`, LEFT - 4, y(share));
  }
  Object.assign(context, { textAlign: "center" }).fillText(words, (LEFT + WIDTH) / 2, HEIGHT - 7);
  const [band, every] = [(WIDTH - LEFT) / groups.length, Math.ceil(stain.share.length / MOST_DOTS)];
  groups.forEach(({ patches, colour }, place) => {
    if (!patches.length) return;
    const x = (part) => LEFT + band * (place + 0.08 + 0.8 * part);
    Object.assign(context, { fillStyle: colour, globalAlpha: 0.55 });
    for (let at = 0; at < patches.length; at += every)
      context.fillRect(x(at / patches.length), y(stain.share[patches[at]]) - 1, 2, 2);
    const mean = patches.reduce((sum, patch) => sum + stain.share[patch], 0) / patches.length;
    Object.assign(context, { fillStyle: "#fff", globalAlpha: 1 }).fillRect(x(0), y(mean) - 1, 0.85 * band, 2);
  });
  return context.canvas;
}
