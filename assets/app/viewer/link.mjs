// The viewer's state in the address, so that a link restores it.

import { page, query, remember } from "../route.mjs";
import { LAYERS } from "./layers.mjs";
import { scene } from "./scene.mjs";

const numbers = (text, count) => {
  const values = (text ?? "").split("_").map(parseFloat);
  return values.length === count && values.every(Number.isFinite) ? values : null;
};

export function linkedView() {
  const [x, y, scale, degrees] = numbers(query().view, 4) ?? [];
  return scale > 0 ? { x, y, scale, degrees } : null;
}

/** What the address does not mention stays as it is, so settings carry over between slides. */
export function linkedSettings() {
  const given = query();
  const [x, y] = numbers(given.mark, 2) ?? [];
  const settings = { marked: x == null ? null : { x, y } };
  if (Object.hasOwn(LAYERS, given.layer)) settings.layer = given.layer;
  if (numbers(given.opacity, 1)) settings.opacity = Math.max(0, Math.min(1, parseFloat(given.opacity) / 100));
  if (numbers(given.cutoff, 1)) settings.cutoff = Math.max(0, Math.min(0.99, parseFloat(given.cutoff) / 100));
  // A link to one place says all that it shows there; one to a slide alone leaves the rest as it is.
  if (given.view && given.layer)
    Object.assign(settings, { isolated: null, cutoff: settings.cutoff ?? 0, hidden: false });
  if (given.only > 0) settings.isolated = settings.selected = Math.ceil(given.only) - 1;
  return settings;
}

export function writeLink(stage) {
  if (page() !== "viewer" || !stage.slide || stage.slide.id !== query().slide) return;
  const { x, y, scale, degrees } = stage.view(false);
  const { layer, opacity, isolated, marked, model } = scene;
  remember({
    view: [x.toFixed(1), y.toFixed(1), +scale.toPrecision(5), +degrees.toFixed(1)].join("_"),
    layer,
    opacity: Math.round(100 * opacity),
    cutoff: Math.round(100 * scene.cutoff) || null,
    only: isolated == null ? null : isolated + 1,
    mark: marked && `${marked.x}_${marked.y}`,
    model: model?.reference,
  });
}
