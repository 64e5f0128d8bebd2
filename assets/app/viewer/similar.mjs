// Patches like the one that was clicked: a layer on this slide, and matches from other patients.

import { getArrays, patchLink, patchUrl } from "../api.mjs";
import { h } from "../dom.mjs";
import { count } from "../format.mjs";
import { change, onScene, scene } from "./scene.mjs";

let asked = null;

async function search(key) {
  const { slide, model, map, marked } = scene;
  const box = [marked.x, marked.y, marked.x + map.cells.side, marked.y + map.cells.side];
  const similar = await getArrays(`api/slides/${slide.id}/similar/${box}`, { model: model.reference }).catch(
    (error) => ({ problem: error.message }),
  );
  if (asked === key) change({ similar: { ...similar, key } });
}

export function similarPatches() {
  const { slide, map, marked, similar } = scene;
  const heading = h("h2", {}, "Similar patches");
  if (!map.summary.complete)
    return [heading, h("p.quiet", {}, "They can be found once this slide is analysed.")];
  if (!marked) return [heading, h("p", {}, "Click a patch to find others like it.")];
  if (!similar?.summary) return [heading, h("p.quiet", {}, similar?.problem ?? "Searching…")];
  const { matches, searched } = similar.summary;
  const pictures = matches.map(({ slide, patient, x, y, side, similarity }) => {
    const title = `${patient ?? slide.name}: similarity ${similarity.toFixed(2)}`;
    const href = patchLink(slide.id, x, y, side);
    return h("a", { href, title }, h("img", { src: patchUrl(slide, x, y, side), alt: title }));
  });
  const own = h("img", {
    src: patchUrl(slide, marked.x, marked.y, map.cells.side),
    alt: "The patch that you clicked",
  });
  const basis = matches.length
    ? `The closest to this one among ${count(searched)} patches of other patients.`
    : "No other patient's slide is analysed yet.";
  return [
    heading,
    h("div.gallery.query", {}, own, h("p.quiet.small", {}, basis)),
    h("div.gallery", {}, pictures),
  ];
}

export function startSimilar() {
  onScene(() => {
    const { layer, map, marked, slide, model } = scene;
    const wanted = layer === "similarity" && marked && map?.cells && map.summary.complete;
    const key = wanted ? [slide.id, slide.key, model.id, marked.x, marked.y].join() : null;
    if (key === asked) return;
    asked = key;
    change({ similar: null });
    if (key) search(key);
  });
}
