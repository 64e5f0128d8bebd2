// Which sections are compared with the open H&E, and how. It follows their alignment as it is made.

import { get, getArrays, pause, send } from "../api.mjs";
import { page, query, remember } from "../route.mjs";
import { change, scene } from "../viewer/scene.mjs";
import { Alignment, isUsable } from "./alignment.mjs";

const POLL_MS = 250;
export const MAX_SHOWN = 2;
export const MODES = { side: "Side by side", blend: "Blend", swipe: "Swipe" };

export const comparison = {
  sections: [],
  suggested: [],
  /** The chosen sections, each with its `slide`, and its `transform` or `problem` once known. */
  shown: [],
  mode: "side",
  amount: 0.5,
  overlay: false,
  /** While somebody clicks matching points: { he: [], ihc: [] }. */
  points: null,
};

const listeners = [];
let [stains, turn, heId] = [[], 0, null];
/** Ids chosen and not yet shown. Pairing changes the slide's patient, which starts over meanwhile. */
let awaited;

export const onComparison = (listener) => listeners.push(listener);

export const sectionPath = (id) => `api/slides/${scene.slide.id}/sections/${id}`;

export function compare(changes) {
  Object.assign(comparison, changes);
  const { shown, mode } = comparison;
  const usable = shown.find((one) => one.transform && isUsable(one.verdict));
  const section = usable
    ? { id: usable.id, name: usable.name, stain: usable.stain, alignment: usable.alignment }
    : null;
  if (JSON.stringify(section) !== JSON.stringify(scene.section)) change({ section });
  listeners.forEach((listener) => listener());
  if (!("mode" in changes || "chosen" in changes) || page() !== "viewer") return;
  remember({ ihc: shown.map(({ id }) => id).join("_") || null, how: shown.length ? mode : null });
}

async function loaded(listed) {
  const known = comparison.shown.find(({ id }) => id === listed.id);
  const path = sectionPath(listed.id);
  const slide = known?.slide ?? (await get(`api/slides/${listed.id}`));
  if (!listed.alignment) return { ...listed, slide, problem: (await send(`${path}/watch`)).job?.error };
  const same = known?.alignment === listed.alignment;
  return same ? known : { ...listed, slide, transform: new Alignment(await getArrays(`${path}/alignment`)) };
}

/** Lists the sections anew, and shows those with these ids or, without any, of the stains seen last. */
export async function choose(ids) {
  const mine = ++turn;
  awaited = ids;
  while (mine === turn) {
    const lists = await get(`api/slides/${scene.slide.id}/sections`, { model: scene.model?.reference });
    if (mine !== turn) return;
    const find = (field) => (value) => lists.sections.find((section) => section[field] === value);
    const chosen = [...new Set(ids ? ids.map(find("id")) : stains.map(find("stain")))].filter(Boolean);
    const shown = await Promise.all(chosen.slice(-MAX_SHOWN).map(loaded));
    if (mine !== turn) return;
    awaited = undefined;
    if (ids) stains = shown.map(({ stain }) => stain);
    compare({ ...lists, shown, chosen: true });
    if (shown.every((one) => one.transform || one.problem)) return;
    await pause(POLL_MS);
  }
}

export const shownIds = () => comparison.shown.map(({ id }) => id);

/** Call it when the slide, what may be seen of it, or the study's slides have changed. */
export function startOver() {
  const { ihc, how } = query();
  const sameSlide = heId === scene.slide.id && !scene.slide.hidden;
  [heId, turn] = [scene.slide.id, turn + 1];
  if (Object.hasOwn(MODES, how)) comparison.mode = how;
  if (!sameSlide) compare({ sections: [], suggested: [], shown: [], points: null });
  if (scene.slide.is_he && scene.slide.version) choose((sameSlide && awaited) || ihc?.split("_"));
}

export function paintPoints(context, stage, side) {
  const screen = stage.screenFromSlide();
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  Object.assign(context, { font: "600 12px sans-serif", textAlign: "center", textBaseline: "middle" });
  comparison.points[side].forEach((point, place) => {
    const { x, y } = screen.transformPoint(point);
    context.beginPath();
    context.arc(x, y, 10, 0, 2 * Math.PI);
    context.fillStyle = "#1467d2d0";
    context.fill();
    context.fillStyle = "#fff";
    context.fillText(place + 1, x, y + 1);
  });
}
