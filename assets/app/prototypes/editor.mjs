// One prototype's text between this page and the server: what is stored, and what is not saved yet.

import { sendJson } from "../api.mjs";
import { autosave } from "../autosave.mjs";
import { canEdit, study } from "../study.mjs";

export const TEXTS = ["name", "description"];
const MAX_UNANSWERED = 8;

/** `onChange()` is called whenever there is something new to show. */
export function createEditor(model, index, written, onChange) {
  const path = `api/prototypes/${model.prototype_set}/${index}`;
  const query = { model: model.reference };
  /** For each unsaved text, the texts that it may replace without a conflict. */
  let seen = {};
  const editor = { path, query, written, changes: {}, state: "", failed: false, copied: true };

  async function save() {
    const sent = structuredClone({ changes: editor.changes, seen });
    // If only the answer is lost, the next try must not take this text for somebody else's.
    for (const [field, texts] of Object.entries(seen)) {
      if (!texts.includes(sent.changes[field])) texts.push(sent.changes[field]);
      if (texts.length > MAX_UNANSWERED) texts.splice(MAX_UNANSWERED / 2, 1);
    }
    const answer = await sendJson(path, query, sent);
    for (const [field, value] of Object.entries(sent.changes)) {
      if (editor.changes[field] === value) {
        delete editor.changes[field];
        delete seen[field];
      }
    }
    editor.copied = answer.copied;
    editor.receive(answer.written);
  }

  const key = `prototype ${model.prototype_set} ${index} ${study.status.me.name}`;
  const saver = autosave(key, save, (state, failed) => {
    Object.assign(editor, { state, failed });
    onChange();
  });
  const keep = () => saver.change({ changes: editor.changes, seen });

  return Object.assign(editor, {
    flush: saver.flush,
    value: (field) => editor.changes[field] ?? editor.written[field],
    /** An answer can arrive after a later one. */
    receive(newer) {
      if (newer.version >= editor.written.version) editor.written = newer;
      onChange();
    },
    /** `replaced` holds, for each text, what the writer had before their eyes. */
    change(changes, replaced = {}) {
      for (const field of TEXTS.filter((one) => one in changes)) {
        seen[field] = [...new Set([...(seen[field] ?? []), ...(replaced[field] ?? [])])];
      }
      Object.assign(editor.changes, changes);
      keep();
    },
    resumeDraft() {
      const draft = canEdit() && saver.draft();
      if (!draft) return;
      [editor.changes, seen] = [draft.changes, draft.seen];
      keep();
    },
  });
}
