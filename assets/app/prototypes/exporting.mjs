// Taking the descriptions elsewhere: as a table, as an atlas, or with the model's folder.

import { request, send } from "../api.mjs";
import { button, fill, h } from "../dom.mjs";
import { canEdit } from "../study.mjs";
import { showDialog } from "./dialog.mjs";

const KEEP_FILE_MS = 60_000;

/** `onExamples()` is called once the pictures in the model's folder have changed. */
export function showExport(model, hasExamples, onExamples) {
  const query = { model: model.reference };
  const state = h("p", { role: "status" });

  async function attempt(doing, work, done) {
    fill(state, h("span.quiet", {}, doing));
    try {
      await work();
      fill(state, done);
      return true;
    } catch (error) {
      fill(state, h("span.error", {}, error.message));
      return false;
    }
  }

  async function download(file, name) {
    const href = URL.createObjectURL(await (await request(`api/prototypes/${file}`, query)).blob());
    h("a", { href, download: `${model.name} ${name}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), KEEP_FILE_MS);
  }

  async function onchange({ target }) {
    const wanted = target.checked;
    const work = () => send("api/prototypes/examples", query, wanted ? "POST" : "DELETE");
    const done = `The model's folder now holds ${wanted ? "the example patches" : "no pictures"}.`;
    target.disabled = true;
    if (await attempt("Changing the model's folder…", work, done)) onExamples();
    else target.checked = !wanted;
    target.disabled = false;
  }

  const offer = (label, text, file, name = file) => {
    const onclick = () => attempt("Making the file…", () => download(file, name), "Downloaded.");
    return h("div.offered", {}, button(label, onclick), h("span.quiet", {}, text));
  };
  const examples = h("input", { type: "checkbox", checked: hasExamples, onchange });
  showDialog(
    "export",
    "Export",
    offer("Atlas (HTML)", "Each prototype with its patches and text, to print or send.", "atlas.html"),
    offer("Table (CSV)", "Names, descriptions, shares and effect sizes.", "table.csv", "prototypes.csv"),
    h("h2", {}, "With the model"),
    h("p", {}, "Names and descriptions are kept in the model's folder too, and go wherever it is copied."),
    canEdit() && h("label", {}, examples, " Also put ten typical patches of each prototype there"),
    canEdit() &&
      h("p.quiet.small", {}, "They are pictures of your patients' tissue, with no names or positions."),
    state,
  );
}
