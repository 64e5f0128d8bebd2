// One prototype's card. Its fields are made once and never redrawn, so polling cannot disturb typing.

import { button, h, redraw } from "../dom.mjs";
import { percent, signed } from "../format.mjs";
import { canEdit } from "../study.mjs";
import { TEXTS, createEditor } from "./editor.mjs";
import { createGallery } from "./gallery.mjs";
import { showHistory, signature } from "./history.mjs";

const LIMITS = { name: 80, description: 10000 };
const INVITATION = "Describe what these patches have in common…";
const NOT_COPIED = "Saved in the study. The model's folder cannot be written, so its copy is out of date.";

function classShares(figures, training) {
  if (figures.share_d == null) return null;
  const title =
    `The mean share of tissue in each class of ${training.target}, and the difference in standard ` +
    `deviations. Cohen's d of its held-out evidence is ${signed(figures.evidence_d)}.`;
  const share = (side, kind) =>
    h(`span.${kind}`, {}, percent(figures[`share_${side}`]), ` in ${training[side]}`);
  const effect = h("span.quiet", {}, `Cohen's d ${signed(figures.share_d)}`);
  return h("div", { title }, share("positive", "for"), share("negative", "against"), effect);
}

function artefactNote(marked, leftOut) {
  if (marked && leftOut) return "This model leaves its patches out, and so will the next training.";
  if (marked) return "The next training leaves its patches out. Until then, nothing changes.";
  return leftOut && "This model leaves its patches out. The next training will use them again.";
}

export function createCard(model, index, written) {
  const number = `Prototype ${index + 1}`;
  const editor = createEditor(model, index, written, draw);
  const gallery = createGallery();
  const textField = (selector, field, properties) =>
    h(selector, { maxLength: LIMITS[field], dir: "auto", ariaLabel: `${number}: ${field}`, ...properties });
  const fields = {
    name: textField("input.name", "name", { placeholder: number }),
    description: textField("textarea.form-control", "description", { rows: 3 }),
    colour: h("input", { type: "color", ariaLabel: `${number}: colour`, title: "Its colour on maps" }),
    artefact: h("input", { type: "checkbox" }),
  };
  /** The text that each field was last given or typed to, which an edit replaces knowingly. */
  const before = {};
  const title = () => editor.value("name").trim() || number;
  const [share, classes, notes] = [h("span.quiet"), h("div.classes"), h("div")];
  const state = h("span.state", { role: "status" });
  const mark = h("label", { title: "Folds, ink, blur and the like" }, fields.artefact, " Artefact");
  const history = button("History", () => showHistory(editor, title(), replace), "link");
  const element = h(
    "section.prototype-card",
    { ariaLabel: number },
    h("div.head", {}, fields.colour, fields.name, share),
    classes,
    gallery.element,
    fields.description,
    h("div.foot", {}, mark, state, history),
    notes,
  );
  let context = {};

  /** For a choice made with a button, which the fields must follow even if one has the focus. */
  function replace(changes, others = {}) {
    const replaced = TEXTS.map((field) => [field, [before[field], ...(others[field] ?? [])]]);
    for (const field of TEXTS.filter((one) => one in changes)) {
      fields[field].value = before[field] = changes[field];
    }
    editor.change(changes, Object.fromEntries(replaced));
    editor.flush();
  }

  function conflict(field) {
    const rivals = editor.written.rivals.filter((rival) => rival.field === field);
    if (!rivals.length) return null;
    const versions = [{ text: editor.written[field] }, ...rivals];
    const texts = versions.map(({ text }) => text);
    const keep = (text) => () => replace({ [field]: text }, { [field]: texts });
    const both = texts.filter(Boolean).join(field === "name" ? " / " : "\n\n");
    const origin = (author) => h("span.quiet", {}, author ? `By ${author}` : "The latest");
    const version = ({ text, author }) => [
      h("div.spread", {}, origin(author), canEdit() && button("Keep this one", keep(text), "link")),
      h("p.written", { dir: "auto" }, text || "(empty)"),
    ];
    return h(
      "div.note.conflict",
      { role: "alert" },
      h("p", {}, h("b", {}, `Two people changed the ${field} at once.`), " Both texts are kept."),
      versions.map(version),
      canEdit() && both.length <= LIMITS[field] && button("Keep both", keep(both)),
    );
  }

  function offered({ name, description, artefact, model: origin, number: old, overlap }) {
    const likeness = `Prototype ${old} of ${origin} overlaps this one by ${percent(overlap)}`;
    return h(
      "div.note.offer",
      {},
      h("p.quiet", {}, likeness, artefact && ", and was marked as artefact", ". Does its text fit?"),
      h("p.written", { dir: "auto" }, h("b", {}, name), name && description && "\n", description),
      button("Use this text", () => replace({ name: editor.value("name") || name, description })),
    );
  }

  function drawFields() {
    for (const field of TEXTS) {
      const [input, value] = [fields[field], editor.value(field)];
      const typing = document.activeElement === input && canEdit();
      if (!typing && before[field] !== value) input.value = before[field] = value;
      input.readOnly = !canEdit();
    }
    if (document.activeElement !== fields.colour) fields.colour.value = editor.value("colour");
    fields.artefact.checked = editor.value("artefact");
    fields.colour.disabled = fields.artefact.disabled = !canEdit();
    fields.description.placeholder = canEdit() ? INVITATION : "Not described yet.";
    mark.hidden = !canEdit() && !fields.artefact.checked;
    element.style.borderTopColor = editor.value("colour");
  }

  function draw() {
    drawFields();
    const { figures, training, offer } = context;
    const last = !Object.keys(editor.changes).length && signature(editor.written);
    const said = [editor.state, last].filter(Boolean).join(" · ");
    if (state.textContent !== said) state.textContent = state.title = said;
    state.className = `state ${editor.failed ? "error" : "quiet"}`;
    history.hidden = !editor.written.written_at;
    if (!figures) return;
    share.textContent = `${percent(figures.share)} of tissue`;
    redraw(classes, [figures, training?.target], () => classShares(figures, training));
    const note = artefactNote(editor.value("artefact"), figures.left_out);
    const adds = !editor.value("description") && (offer?.description || !editor.value("name"));
    const useful = canEdit() && adds && offer;
    const { rivals } = editor.written;
    redraw(notes, [rivals.length && editor.written, note, useful, editor.copied, canEdit()], () => [
      TEXTS.map(conflict),
      note && h("p.note", {}, note),
      useful && offered(useful),
      !editor.copied && h("p.note", {}, NOT_COPIED),
    ]);
  }

  for (const field of TEXTS) {
    fields[field].oninput = ({ target }) => {
      const replaced = field in editor.changes ? {} : { [field]: [before[field]] };
      before[field] = target.value;
      editor.change({ [field]: target.value }, replaced);
    };
    fields[field].onblur = () => {
      editor.flush();
      drawFields();
    };
  }
  fields.name.onkeydown = (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    fields.description.focus();
  };
  fields.colour.oninput = ({ target }) => editor.change({ colour: target.value });
  fields.artefact.onchange = ({ target }) => replace({ artefact: target.checked });
  editor.resumeDraft();

  return {
    element,
    editor,
    show({ written: stored, figures }, training) {
      context = { ...context, figures, training };
      editor.receive(stored);
    },
    showPatches(content) {
      context = { ...context, offer: content.patches.offer };
      gallery.show({ ...content, path: editor.path });
      draw();
    },
  };
}
