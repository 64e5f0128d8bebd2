// What leaves the viewer: the case report, and a picture of the view.

import { address } from "../api.mjs";
import { byId, fill, h } from "../dom.mjs";
import { canAnalyse } from "../study.mjs";
import { onScene, scene } from "./scene.mjs";
import { shownLayer, snapshot } from "./snapshot.mjs";

// File systems allow 255 bytes, and a letter takes up to four.
const MAX_LETTERS = 56;
const KEEP_BLOB_MS = 60_000;

const status = h("p.small.note", { role: "status" });

function fileName(name, ending) {
  const safe = name.replace(/[\p{C}"*/:<>?\\|]/gu, "_").replace(/^[. ]+/, "");
  return `${[...safe].slice(0, MAX_LETTERS).join("")} ${ending}`;
}

async function savePicture(stage) {
  if (!stage.slide) return;
  const download = fileName(scene.slide.name, `${shownLayer() ?? "view"}.png`);
  const blob = await snapshot(stage);
  status.textContent = blob ? "" : "The browser could not make the picture. Try a smaller window.";
  if (!blob) return;
  const href = URL.createObjectURL(blob);
  h("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_BLOB_MS);
}

function whyNoReport() {
  if (scene.slide.hidden) return "The report comes once you have given your own reading.";
  return scene.map?.summary.complete ? null : "The report comes once the analysis is finished.";
}

export function startSaving(stage) {
  const onclick = (event) => {
    status.textContent = whyNoReport();
    if (whyNoReport()) event.preventDefault();
  };
  const open = h(
    "a.button",
    { target: "_blank", title: "Open the case report, to read or print", onclick },
    "Report",
  );
  const saving = "Save the report as a file";
  const save = h("a.button.save", { download: "", title: saving, ariaLabel: saving, onclick }, "↓");
  const title = "Save this view as a picture, with its scale bar and legend";
  const picture = h("button.button", { title, onclick: () => savePicture(stage) }, "Save PNG");
  fill(byId("saving"), h("div", {}, open, save, picture), status);
  let last;
  onScene(() => {
    const { slide, model } = scene;
    if (!slide) return;
    const state = `${slide.id} ${whyNoReport()}`;
    if (state !== last) status.textContent = "";
    last = state;
    picture.hidden = !slide.version;
    for (const [link, query] of [
      [open, {}],
      [save, { save: 1 }],
    ]) {
      link.href = address(`api/slides/${slide.id}/report.html`, { model: model?.reference, ...query });
      link.hidden = !canAnalyse(slide, model);
      link.ariaDisabled = Boolean(whyNoReport());
    }
  });
}
