// GeoJSON to and from QuPath.

import { request } from "../api.mjs";
import { button, fill, h } from "../dom.mjs";
import { canEdit, refresh } from "../study.mjs";
import { scene } from "../viewer/scene.mjs";
import { allSaved, failures } from "./store.mjs";

const MAX_MB = 50;

const outcome = h("div.small", { role: "status" });
const chooser = h("input", { type: "file", accept: ".geojson,.json", hidden: true });
const importing = button("Import", () => chooser.click());
const exporting = button("Export", () => reporting("Exporting…", exportFile));
importing.title = "Add annotations from a QuPath GeoJSON file";
exporting.title = "Save the prototype regions and annotations as GeoJSON, for QuPath";
let slideId = null;

export const exchange = h(
  "div",
  {},
  h("div.exchange", {}, h("span.quiet.small", {}, "QuPath"), importing, exporting),
  chooser,
  outcome,
);

async function reporting(doing, work) {
  const { slide } = scene;
  fill(outcome, h("p.quiet", {}, doing));
  const said = await work(slide, `api/slides/${slide.id}/annotations.geojson`).then(
    (lines) => lines.map((line) => h("p.quiet", {}, line)),
    (error) => h("p.error", {}, error.message),
  );
  fill(outcome, slide.id !== slideId && h("p", {}, `${slide.name}:`), said);
  outcome.scrollIntoView({ block: "nearest" });
}

async function exportFile(slide, path) {
  const mapped = !slide.hidden && scene.map?.cells && scene.map.summary.complete;
  const model = mapped ? scene.model.reference : null;
  await allSaved();
  const href = URL.createObjectURL(await (await request(path, { model })).blob());
  h("a", { href, download: `${slide.name}.geojson` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  return [
    mapped
      ? "Exported, with the prototype regions."
      : "Exported the annotations only: there is no finished map.",
    failures().some((book) => book.slide.id === slide.id) && "Changes that are not saved are not in it.",
  ].filter(Boolean);
}

chooser.onchange = () => {
  const [file] = chooser.files;
  chooser.value = "";
  if (!file) return;
  reporting("Importing…", async (_, path) => {
    if (file.size > MAX_MB * 2 ** 20) {
      throw new Error(`${file.name} is over ${MAX_MB} MB. Export only the annotations, not detections.`);
    }
    const { lines } = await (await request(path, { name: file.name }, { method: "POST", body: file })).json();
    await refresh();
    return lines;
  });
};

export function drawExchange() {
  importing.hidden = !canEdit();
  if (slideId !== scene.slide.id) fill(outcome);
  slideId = scene.slide.id;
}
