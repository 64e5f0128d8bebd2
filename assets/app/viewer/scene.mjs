// Everything that the viewer shows. Each part of the page is drawn from this, and changes it.

export const scene = {
  slide: null,
  model: null,
  /** Per-patch arrays, their summary, and `cells`. */
  map: null,
  /** Once somebody asks for finer cells: { shown, method, cells, parts, refined }. See fine.mjs. */
  fine: null,
  tissue: null,
  job: null,
  /** The chosen IHC section if it is usably aligned: { id, name, stain, alignment (a version) }. */
  section: null,
  /** The patient's slides, pooled call, and whether the model was trained on them. */
  patient: null,
  /** Why part of the slide, or its analysis, could not be fetched. */
  problem: null,

  layer: "prototypes",
  hidden: false,
  opacity: 0.55,
  /** Heatmaps hide patches below this part of their scale. */
  cutoff: 0,
  fade: true,
  icc: true,
  /** The prototype that is shown alone, and the one whose examples are shown. */
  isolated: null,
  selected: null,
  /** The level-0 corner of the outlined patch. */
  marked: null,
  /** Each patch's similarity to it, and matches from other patients. */
  similar: null,
};

const listeners = [];

export const onScene = (listener) => listeners.push(listener);

export function change(changes) {
  Object.assign(scene, changes);
  listeners.forEach((listener) => listener(changes));
}
