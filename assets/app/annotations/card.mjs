// The selected annotation: its name, note, size, mix, part in the analysis, and earlier versions.

import { button, fill, h, redraw } from "../dom.mjs";
import { canEdit } from "../study.mjs";
import { scene } from "../viewer/scene.mjs";
import { mixOf, mixTable } from "./mix.mjs";
import { distance, lengthText, paths, sizeText } from "./shapes.mjs";
import { drawing, edit, remove, selected, update, versionsOf } from "./store.mjs";
import { TOOLS } from "./tools.mjs";

const MAX_NAME = 200;
const MAX_NOTE = 10000;
const RESTORED = ["kind", "geometry", "name", "note", "effect", "classification", "class_colour", "colour"];

const fields = {
  name: h("input.form-control", { maxLength: MAX_NAME, placeholder: "Name", ariaLabel: "Annotation name" }),
  note: h("textarea.form-control", {
    maxLength: MAX_NOTE,
    rows: 2,
    placeholder: "Note",
    ariaLabel: "Annotation note",
  }),
};
const [heading, words, mix, actions, versions] = [
  h("div.spread"),
  h("div"),
  h("div"),
  h("div"),
  h("div.versions"),
];
export const card = h(
  "section.annotation",
  { ariaLabel: "Selected annotation" },
  heading,
  Object.values(fields),
  words,
  mix,
  actions,
  versions,
);
/** The annotation whose history was asked for, and the version at which it was fetched. */
let [historyOf, fetched] = [null, null];

for (const [name, field] of Object.entries(fields)) {
  field.oninput = () => edit(drawing.selected, { [name]: field.value }, { typing: true });
  field.onkeydown = ({ key, isComposing }) => {
    if (!isComposing && (key === "Escape" || (key === "Enter" && name === "name"))) field.blur();
  };
}

const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

function measures({ kind, geometry }) {
  const [[a, b, c]] = paths(geometry);
  const sides =
    kind === "rectangle" && [distance(a, b), distance(b, c)].map((side) => lengthText(side, scene.slide.mpp));
  return [sizeText(geometry, scene.slide.mpp), sides && sides.join(" × ")];
}

function effectPart({ id, kind, effect }) {
  if (kind === "ruler" || !scene.slide.is_he) return null;
  const choose = (label, wanted, title) =>
    Object.assign(
      button(label, () => edit(id, { effect: wanted })),
      { title },
    );
  if (effect !== "none") {
    const text = effect === "exclude" ? "Excluded from the analysis." : "All of it is analysed as tissue.";
    return h(
      "div.spread.effect",
      {},
      h("span.small", {}, text),
      canEdit() && choose("Restore", "none", "As it was before"),
    );
  }
  return (
    canEdit() &&
    h(
      "div.choices",
      {},
      choose("Exclude", "exclude", "Leave this region out of the analysis: a fold, ink or control tissue"),
      choose("Add as tissue", "add", "Analyse all of this region, also where no tissue was found"),
    )
  );
}

function editingPart({ id, author, contested }, showing) {
  const toggle = () => {
    historyOf = showing ? null : id;
    update();
  };
  return [
    h(
      "div.spread.small.footer",
      {},
      h("span.quiet", {}, author),
      canEdit() && !contested && button(showing ? "Hide history" : "History", toggle, "link"),
      canEdit() && button("Delete", () => remove(id), "link"),
    ),
    canEdit() &&
      contested &&
      h(
        "p.note.small",
        { role: "alert" },
        "Two people changed this at the same time. Both versions are below. ",
        button("Keep it as it is", () => edit(id, { contested: false }), "link"),
      ),
  ];
}

function versionRow(one, place) {
  const restore = () =>
    edit(one.id, { ...Object.fromEntries(RESTORED.map((name) => [name, one[name]])), contested: false });
  const effect = { exclude: "excluded", add: "added" }[one.effect];
  const summary = [one.name, sizeText(one.geometry, scene.slide.mpp), effect].filter(Boolean).join(" · ");
  return h(
    "div.version.small",
    {},
    h(
      "div.spread",
      {},
      h("span.quiet", {}, `${one.author}, ${when(one.written_at)}`),
      place > 0 && !one.deleted && button("Use this", restore, "link"),
    ),
    one.deleted ? "Deleted" : [h("div", {}, summary), h("div.description", {}, one.note)],
  );
}

async function showVersions(item, showing) {
  const wanted = showing ? `${item.id} ${item.version}` : null;
  if (wanted === fetched) return;
  if (!fetched?.startsWith(item.id) || !wanted) fill(versions);
  fetched = wanted;
  if (!wanted) return;
  const rows = await versionsOf(item.id).then(
    (all) => all.map(versionRow),
    (error) => h("p.error", {}, error.message),
  );
  if (fetched === wanted) fill(versions, rows);
}

export function drawCard() {
  const item = selected();
  card.hidden = !item;
  if (!item) return;
  const { id, kind, effect, author, contested, name, note, classification } = item;
  const [size, sides] = measures(item);
  const close = h(
    "button.quiet.close",
    { onclick: () => update({ selected: null }), ariaLabel: "Close the annotation" },
    "×",
  );
  redraw(heading, [kind, size], () => [h("h2", {}, TOOLS[kind].title), h("b.size", {}, size), close]);
  for (const [key, field] of Object.entries(fields)) {
    field.hidden = !canEdit();
    if (field.value !== item[key]) field.value = item[key];
  }
  const facts = [classification && `Class: ${classification}`, sides].filter(Boolean);
  const typed = canEdit() ? [] : [name, note].filter(Boolean);
  redraw(words, [facts, typed], () => [
    typed.map((text) => h("p.description", {}, text)),
    facts.map((text) => h("p.quiet.small", {}, text)),
  ]);
  const made = mixOf(item);
  redraw(mix, [made, made && scene.model.prototypes], () => made && mixTable(made));
  const showing = canEdit() && (contested || historyOf === id);
  redraw(actions, [id, kind, effect, author, contested, showing, canEdit(), scene.slide.is_he], () => [
    effectPart(item),
    editingPart(item, showing),
  ]);
  showVersions(item, showing);
}
