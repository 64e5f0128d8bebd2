// The chosen section's stain at each patch of the map, and its figures, fetched as they are needed.

import { get, getArrays, pause, send, sendJson } from "../api.mjs";
import { h } from "../dom.mjs";
import { isOpen } from "../jobs.mjs";
import { canEdit } from "../study.mjs";
import { change, onScene, scene } from "../viewer/scene.mjs";

const [POLL_MS, STOPPED_POLL_MS, FIGURES_AFTER_MS] = [250, 1000, 200];
const NOTHING = { arrays: null, share: null, figures: null, stale: false, job: null, problem: null };

let following = null;
let turn = 0;

const oninput = ({ target }) => score({ threshold: stain.arrays.summary.thresholds[target.value] }, true);
const [range, reading] = [h("input", { type: "range", oninput }), h("span")];

/** `share` has a value for each patch, by `chromogen` and `threshold`. */
export const stain = { ...NOTHING, slider: h("label.cutoff", {}, "Stain threshold", range, reading) };

export const stainName = () => `${stain.chromogen}-positive`;

function update(changes) {
  Object.assign(stain, changes);
  change({});
}

/** The layer follows at once; the figures come from the server. An editor's choice is kept. */
export async function score(changes, chosen) {
  const { chromogen, threshold } = { ...stain, ...changes };
  const { shares, nuclei, summary } = stain.arrays;
  const step = summary.thresholds.indexOf(threshold);
  const first = summary.chromogens.indexOf(chromogen) * summary.thresholds.length + step;
  const stride = summary.chromogens.length * summary.thresholds.length;
  const share = nuclei.map((_, patch) => shares[patch * stride + first]);
  Object.assign(range, { max: summary.thresholds.length - 1, value: step, ariaValueText: threshold });
  reading.textContent = `OD ${threshold}`;
  update({ chromogen, threshold, share, stale: true, problem: null });
  const [mine, myTurn] = [following, ++turn];
  const report = (changes) => following === mine && turn === myTurn && update(changes);
  if (chosen) await pause(FIGURES_AFTER_MS);
  if (turn !== myTurn) return;
  if (chosen && canEdit()) {
    sendJson(`${mine.path}/scoring`, {}, { chromogen, threshold }, "PUT").catch(({ message }) =>
      report({ problem: `This choice was not saved for the report. ${message}` }),
    );
  }
  await get(mine.path, { model: mine.model, chromogen, threshold }).then(
    (figures) => report({ figures, stale: false }),
    ({ message }) => report({ figures: null, problem: message }),
  );
}

async function follow(mine) {
  const { path, model } = mine;
  while (following === mine) {
    let job = null;
    try {
      const answer = await send(`${path}/watch`, { model });
      job = mine.job = answer.job;
      const arrays = job ? null : await getArrays(`${path}/stain`, { model });
      if (following !== mine) break;
      update({ job, arrays, problem: null });
      if (arrays) return score(answer.scoring, false);
    } catch (error) {
      if (following === mine) update({ problem: error.message });
    }
    await pause(job && isOpen(job) ? POLL_MS : STOPPED_POLL_MS);
  }
  if (mine.job && following?.key !== mine.key) send(`api/jobs/${mine.job.id}/leave`).catch(() => {});
}

export function followStain() {
  onScene(() => {
    const { slide, model, map, section } = scene;
    const wanted = section && map?.cells && map.summary.complete && !slide.hidden;
    const key = wanted ? [slide.id, slide.key, model.id, section.id, section.alignment].join() : undefined;
    if (key === following?.key) return;
    following = key && {
      key,
      path: `api/slides/${slide.id}/concordance/${section.id}`,
      model: model.reference,
    };
    update(NOTHING);
    if (following) follow(following);
  });
}
