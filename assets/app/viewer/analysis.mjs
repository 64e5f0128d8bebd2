// Follows the open slide's analysis, and fetches its map and tissue mask as they appear.

import { get, getArrays, pause, request, send } from "../api.mjs";
import { isOpen } from "../jobs.mjs";
import { canAnalyse } from "../study.mjs";
import { cellsOf } from "./cells.mjs";
import { change, scene } from "./scene.mjs";

const POLL_MS = 200;
const STOPPED_POLL_MS = 700;

let following = null;

/** Nothing when most of the slide is in sight: the even order serves that view best. */
function zoomedRegion(stage) {
  if (!stage.slide) return null;
  const { left, top, right, bottom } = stage.visibleBox();
  const { bounds } = stage.slide;
  const whole = (bounds.right - bounds.left) * (bounds.bottom - bounds.top);
  return (right - left) * (bottom - top) < whole / 2 ? [left, top, right, bottom].join() : null;
}

async function followMap(mine, stage) {
  const path = `api/slides/${scene.slide.id}`;
  const model = scene.model.reference;
  let shown = null;
  while (following === mine && shown !== "finished") {
    try {
      const { version, job } = await send(`${path}/watch`, { model, visible: zoomedRegion(stage) });
      mine.job = job;
      const map =
        !scene.slide.hidden && version !== shown && version && (await getArrays(`${path}/map`, { model }));
      if (following !== mine) return leave(mine);
      if (map) map.cells = cellsOf(map.xy, map.summary.side_px);
      change(map ? { job, map } : { job });
      shown = version;
    } catch (error) {
      // Anything else is a server that may come back, and the top bar says so.
      if (error.status === 422) return following === mine && change({ problem: error.message });
    }
    await pause(mine.job && isOpen(mine.job) ? POLL_MS : STOPPED_POLL_MS);
  }
}

/** Once the slide is done, this has the patient's other slides analysed too. */
async function followPatient(mine) {
  const [path, model] = [`api/slides/${scene.slide.id}/patient`, scene.model.reference];
  while (following === mine) {
    const patient = await send(path, { model }).catch(() => null);
    mine.patientJob = patient?.job;
    if (following !== mine) return leave(mine);
    if (patient) change({ patient });
    if (patient && (patient.call || !patient.slides.length)) return;
    await pause(STOPPED_POLL_MS);
  }
}

async function loadTissue(mine) {
  const path = `api/slides/${scene.slide.id}/tissue`;
  const query = { model: scene.model?.reference };
  try {
    const facts = await get(path, query);
    const image = await createImageBitmap(await (await request(`${path}.png`, query)).blob());
    if (following === mine) change({ tissue: { ...facts, image } });
  } catch (error) {
    if (following === mine) change({ problem: error.message });
  }
}

function leave(followed) {
  const wanted = following && following.key === followed.key;
  for (const job of [followed.job, followed.patientJob]) {
    if (job && !wanted) send(`api/jobs/${job.id}/leave`).catch(() => {});
  }
}

export function stopFollowing() {
  const followed = following;
  following = null;
  if (followed) leave(followed);
}

/** Does nothing while the slide, its details and the model stay the same. */
export function follow(stage, slide, model) {
  const key = [slide.id, slide.key, slide.is_he, slide.patient, slide.hidden, model?.id].join();
  if (following?.key === key) return change({ slide, model });
  stopFollowing();
  const mine = (following = { key });
  const otherModel = scene.model && scene.model.id !== model?.id;
  const forgotten = otherModel ? { isolated: null, selected: null } : {};
  change({ slide, model, map: null, tissue: null, job: null, patient: null, problem: null, ...forgotten });
  if (!canAnalyse(slide, model)) return;
  followMap(mine, stage);
  if (model.training && !slide.hidden) followPatient(mine);
}

/** Asked for only when it is needed, so that it does not hold up the first tiles. */
export function wantTissue() {
  if (!following || following.tissue || !scene.slide.version || !scene.slide.mpp || !scene.slide.brightfield)
    return;
  following.tissue = loadTissue(following);
}
