// The overlays. All are drawn from arrays that the page already holds.

import { h, swatch } from "../dom.mjs";
import { percent } from "../format.mjs";
import { packColour } from "./cells.mjs";
import { fineLines, fineShown, paintFine } from "./fine-cells.mjs";
import { HEAT, heatLines, steps } from "./heat.mjs";
import { scene } from "./scene.mjs";

const PENDING = -1;
const UNREADABLE = -2;
// From this many screen pixels a patch shows its cells, which colour would hide.
const FADE_PX = [58, 110];
const FADED = 0.2;
// Finer cells are read at 10× and 20×, so they fade this many times later.
const FINE_FADE_LATER = 3;
// They have no outlines to take over, so they never fade further than this.
const FINE_MOST_FADED = 0.5;

let cached = [];

function picture(colourOf, ...inputs) {
  if (inputs.some((input, place) => input !== cached[place + 1])) {
    cached = [scene.map.cells.picture(colourOf), ...inputs];
  }
  return cached[0];
}

const prototypes = {
  title: "Prototypes",
  key: "P",
  ready: () => scene.map?.cells,
  fill(context, stage) {
    const { map, model, isolated } = scene;
    const colours = model.prototypes.map(({ colour }, index) =>
      isolated == null || isolated === index ? packColour(colour) : 0,
    );
    const colourOf = (patch) => colours[map.prototype[patch]] ?? 0;
    map.cells.fill(context, stage, picture(colourOf, this, map, isolated, colours.join()));
  },
  outline(context, stage) {
    const { map, model, isolated } = scene;
    map.cells.outline(context, stage, (patch) => {
      const index = map.prototype[patch];
      return isolated == null || isolated === index ? model.prototypes[index]?.colour : null;
    });
  },
};

const tissue = {
  title: "Tissue",
  key: "T",
  ready: () => scene.tissue,
  fill(context) {
    const { image, left, top, downsample } = scene.tissue;
    context.imageSmoothingEnabled = false;
    context.drawImage(image, left, top, image.width * downsample, image.height * downsample);
  },
};

/** Leaves out the patches that finer cells stand in for. */
function coarseSteps(heat) {
  const [step, refined] = [steps(heat), fineShown(heat)?.refined];
  return (patch) => (refined?.has(patch) ? -1 : step(patch));
}

const heatLayer = (heat) => ({
  ready: () => scene.map?.cells,
  ...heat,
  fill(context, stage) {
    const [step, fine] = [coarseSteps(heat), fineShown(heat)];
    const colourOf = (patch) => heat.colours.packed[step(patch)] ?? 0;
    if (fine) paintFine(context, stage, heat);
    const inputs = [this, scene.map, scene.cutoff, heat.source?.(), fine];
    scene.map.cells.fill(context, stage, picture(colourOf, ...inputs));
  },
  outline(context, stage) {
    const step = coarseSteps(heat);
    scene.map.cells.outline(context, stage, (patch) => heat.colours.css[step(patch)]);
  },
});

export const LAYERS = {
  none: { title: "None", key: "O", ready: () => false },
  tissue,
  prototypes,
  ...Object.fromEntries(Object.entries(HEAT).map(([name, heat]) => [name, heatLayer(heat)])),
};

export const isOffered = (name) => Boolean(LAYERS[name].offered?.(scene.model) ?? !LAYERS[name].offered);

/** The chosen layer is remembered while a model that lacks it is shown. */
export const activeName = () => (isOffered(scene.layer) ? scene.layer : "prototypes");

export const activeLayer = () => LAYERS[activeName()];

export function paintLayer(context, stage) {
  const layer = activeLayer();
  if (scene.hidden || !layer.ready()) return stage.setGrey(0);
  const patchPx = (scene.map?.cells?.side ?? 112 / scene.slide.mpp) * stage.view().scale;
  // A small image shows its cells even whole, and that view is for the map.
  const { left, top, right, bottom } = stage.slide.bounds;
  const wholeScale = Math.min(stage.size[0] / (right - left), stage.size[1] / (bottom - top));
  const shrink = Math.min(1, FADE_PX[0] / ((patchPx / stage.view().scale) * wholeScale));
  const sizePx = (shrink * patchPx) / (layer.finer && scene.fine ? FINE_FADE_LATER : 1);
  const zoomed = Math.min(1, Math.max(0, (sizePx - FADE_PX[0]) / (FADE_PX[1] - FADE_PX[0])));
  const faded = scene.fade ? Math.min(zoomed, fineShown(layer) ? FINE_MOST_FADED : 1) : 0;
  stage.setGrey(Math.min(1, 2 * scene.opacity) * (1 - faded));
  context.save();
  context.globalAlpha = scene.opacity * (1 - faded * (1 - FADED));
  layer.fill(context, stage);
  context.restore();
  layer.outline?.(context, stage);
}

export function paintMark(context, stage) {
  if (!scene.marked || !scene.map?.cells) return;
  const { side } = scene.map.cells;
  for (const [colour, width] of [
    ["#000", 5],
    ["#fff", 2.5],
  ]) {
    context.strokeStyle = colour;
    context.lineWidth = width / stage.view().scale;
    context.strokeRect(scene.marked.x, scene.marked.y, side, side);
  }
}

/** What the tooltip says about a patch, and the finer cell at that point of it. */
export function describePatch(patch, point) {
  const { map, model } = scene;
  const index = map.prototype[patch];
  if (index === PENDING) return "Not analysed yet";
  if (index === UNREADABLE) return "Damaged in the file, and left out";
  const { name, colour } = model.prototypes[index];
  const { x, y } = map.cells.corner(patch);
  const fine = fineShown(activeLayer()) && fineLines(point);
  return [
    fine && h("div.fine-values", {}, h("b", {}, fine[0]), h("div.small", {}, fine[1])),
    h("b", {}, swatch(colour), name),
    h("div.quiet", {}, `${percent(map.summary.shares[index])} of the tissue · patch at ${x}, ${y}`),
    heatLines(patch).map((line) => h("div.small", {}, line)),
  ];
}
