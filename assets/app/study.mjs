// What every page knows about the study, kept fresh by polling.

import { get, pause } from "./api.mjs";
import { query } from "./route.mjs";

const POLL_MS = 600;
const WORKLIST_EVERY_MS = 1500;

export const study = {
  status: null,
  /** The chosen model, or null. */
  model: null,
  slides: null,
  refused: [],
  /** Why the server cannot be reached, or null. */
  trouble: null,
};

const listeners = [];
let chosen = query().model;
let loaded = { key: null, at: 0 };
let asked = 0;

/** Whether a slide can have the features that a model needs. */
export const canAnalyse = (slide, model) =>
  Boolean(model && slide.is_he && (model.imported ? slide.imported : slide.version && slide.mpp));

export const onStudy = (listener) => listeners.push(listener);

export function chooseModel(reference) {
  chosen = reference;
  return refresh();
}

export async function refresh({ patient = false } = {}) {
  const turn = ++asked;
  try {
    const status = await get("api/status");
    // Prototypes that were just found are what their finder wants to see.
    if (study.status && status.study_model !== study.status.study_model) chosen = null;
    const named = (reference) => status.models.find((model) => model.reference === reference);
    const model = named(chosen) ?? named(status.study_model) ?? null;
    const key = `${status.changes} ${model?.id}`;
    const sameModel = model?.id === study.model?.id;
    const wait = patient && sameModel && Date.now() - loaded.at < WORKLIST_EVERY_MS;
    const stale = key !== loaded.key && !wait;
    const worklist = stale ? await get("api/worklist", { model: model?.reference }) : {};
    if (turn !== asked && study.status) return;
    if (stale) loaded = { key, at: Date.now() };
    Object.assign(study, worklist, { status, model, trouble: null });
  } catch (error) {
    study.trouble = error.message;
  }
  if (study.status) listeners.forEach((listener) => listener());
}

export async function poll() {
  for (;;) {
    await pause(POLL_MS);
    await refresh({ patient: true });
  }
}
