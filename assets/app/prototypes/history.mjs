// Every version of one prototype's text, and going back to one.

import { get } from "../api.mjs";
import { button, fill, h, swatch } from "../dom.mjs";
import { counted } from "../format.mjs";
import { canEdit } from "../study.mjs";
import { showDialog } from "./dialog.mjs";

const FIELDS = ["name", "colour", "description", "artefact"];
const SITTING_MS = 120_000;

export function signature({ author, written_at: time }) {
  const date = new Date(time);
  const when = +date && date.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  return [author, when].filter(Boolean).join(", ");
}

/** Text is saved at each pause in typing, so most versions only add to the one before. */
const carriesOn = (later, earlier) =>
  later?.author === earlier.author &&
  new Date(later.written_at) - new Date(earlier.written_at) < SITTING_MS &&
  FIELDS.every((field) => `${later[field]}`.startsWith(earlier[field]));

export async function showHistory(editor, title, restore) {
  await editor.flush();
  const stored = await get(`${editor.path}/versions`, editor.query);
  const versions = stored.length ? stored : [editor.written];
  const entry = (version) => {
    const back = () => {
      restore(Object.fromEntries(FIELDS.map((field) => [field, version[field]])));
      dialog.close();
    };
    const current = version === versions[0];
    const action = current ? h("span.quiet", {}, "Current") : canEdit() && button("Restore", back);
    const marked = version.artefact && " (artefact)";
    const name = h("b", {}, swatch(version.colour), version.name || "No name", marked);
    const text = h("p.written", { dir: "auto" }, version.description);
    return h("li", {}, h("div.spread", {}, name, action), h("p.quiet.small", {}, signature(version)), text);
  };
  const main = versions.filter((version, place) => !carriesOn(versions[place - 1], version));
  const list = h("ol", { tabIndex: 0 }, main.map(entry));
  const folded = versions.length - main.length;
  const unfold = button(
    `Show ${counted(folded, "version")} saved while typing`,
    () => {
      fill(list, versions.map(entry));
      list.focus();
      unfold.remove();
    },
    "link",
  );
  const dialog = showDialog("history", `History of ${title}`, list, folded > 0 && unfold);
}
