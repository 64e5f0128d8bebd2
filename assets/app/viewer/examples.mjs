// Example patches that lead to their place: typical of a prototype, or strongest in a heatmap.

import { PATCH_ON_SCREEN_PX, patchUrl } from "../api.mjs";
import { byId, h, redraw, swatch } from "../dom.mjs";
import { activeName } from "./layers.mjs";
import { change, onScene, scene } from "./scene.mjs";
import { similarPatches } from "./similar.mjs";

/** The `size` patches of highest `score`, which is NaN for those that do not qualify. */
function best(score, size) {
  const members = [];
  for (let patch = 0; patch < scene.map.cells.count; patch++) {
    const value = score(patch);
    const full = members.length === size;
    if (Number.isNaN(value) || (full && value <= members.at(-1).value)) continue;
    members.splice(members.findLastIndex((member) => member.value >= value) + 1, 0, { patch, value });
    if (full) members.pop();
  }
  return members.map(({ patch }) => scene.map.cells.corner(patch));
}

/** The patches closest to the prototype, avoiding neighbours of those already taken. */
function typical(index, size) {
  const { prototype, distance, cells, summary } = scene.map;
  const half = Math.floor((summary.shares[index] * summary.analysed) / 2);
  const closest = best(
    (patch) => (prototype[patch] === index ? -distance[patch] : NaN),
    Math.max(size, Math.min(200, half)),
  );
  const apart = [];
  for (const a of closest)
    if (apart.every((b) => Math.hypot(a.x - b.x, a.y - b.y) >= 2 * cells.side)) apart.push(a);
  return [...new Set([...apart, ...closest])].slice(0, size);
}

export function flyTo(stage, corner) {
  const { side } = scene.map.cells;
  stage.setView({ x: corner.x + side / 2, y: corner.y + side / 2, scale: PATCH_ON_SCREEN_PX / side });
  change({ marked: corner });
}

function gallery(stage, heading, corners) {
  const { slide, map } = scene;
  const pictures = corners.map((corner) => {
    const src = patchUrl(slide, corner.x, corner.y, map.cells.side);
    const picture = h("img", { src, alt: `Go to the patch at ${corner.x}, ${corner.y}` });
    return h("button", { onclick: () => flyTo(stage, corner), title: "Go to this patch" }, picture);
  });
  const none = h("p.quiet", {}, map.summary.complete ? "None on this slide." : "None found so far.");
  return [h("h2", {}, heading), pictures.length ? h("div.gallery", {}, pictures) : none];
}

function galleries(stage, layer, index) {
  const { model, map } = scene;
  if (layer === "similarity") return similarPatches();
  if (layer === "attention")
    return gallery(
      stage,
      "Most attended",
      best((patch) => map.attention[patch], 8),
    );
  if (layer === "prediction" || layer === "evidence") {
    return [
      [model.training.positive, 1],
      [model.training.negative, -1],
    ].map(([name, sign]) => {
      const strength = (patch) => (sign * map.evidence[patch] > 0 ? sign * map.evidence[patch] : NaN);
      return gallery(stage, `Most in favour of ${name}`, best(strength, 4));
    });
  }
  const { name, colour, description, artefact } = model.prototypes[index];
  return [
    gallery(stage, [swatch(colour), `${name} on this slide`], typical(index, 8)),
    (description || artefact) &&
      h("p.quiet.small.description", {}, artefact && "Marked as artefact. ", description),
  ];
}

export function startExamples(stage) {
  const host = byId("examples");
  onScene((changes) => {
    const { slide, model, map, marked } = scene;
    // A link to a patch arrives before the map that says what it is.
    const linked =
      changes.map?.cells && marked && scene.isolated == null ? map.prototype[map.cells.patchAt(marked)] : -1;
    if (linked >= 0) scene.selected = linked;
    host.classList.toggle("first", scene.layer === "similarity");
    if (!map?.cells || scene.layer === "tissue") return redraw(host, null, () => null);
    const { shares, analysed, complete } = map.summary;
    const index = scene.selected in shares ? scene.selected : shares.indexOf(Math.max(...shares));
    // While the map grows, the examples change only each time it has doubled.
    const age = complete || Math.floor(Math.log2(analysed));
    const state = [
      slide.id,
      slide.key,
      model.id,
      model.prototypes,
      activeName(),
      index,
      age,
      scene.layer === "similarity" && [scene.marked, scene.similar?.key],
    ];
    redraw(host, state, () => galleries(stage, activeName(), index));
  });
  stage.addEventListener("pick", ({ detail: point }) => {
    const patch = scene.map?.cells?.patchAt(point) ?? -1;
    const index = scene.map?.prototype[patch];
    change(index >= 0 ? { selected: index, marked: scene.map.cells.corner(patch) } : { marked: null });
  });
}
