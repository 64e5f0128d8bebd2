// A slide's annotations: what the server holds, under the edits that it does not hold yet.

import { get, sendJson } from "../api.mjs";
import { autosave } from "../autosave.mjs";
import { canEdit, refresh, study } from "../study.mjs";

export const drawing = {
  items: [],
  deleted: [],
  selected: null,
  tool: null,
  hidden: false,
  /** The shape under the pointer, new or being reshaped. It is saved once it is let go. */
  sketch: null,
  /** What Undo would bring back, the latest last. */
  undoable: [],
};

/** One for each slide, so that an edit still reaches the server after moving on. */
const books = new Map();
const listeners = [];
let open = null;

export const onDrawing = (listener) => listeners.push(listener);

export function update(changes) {
  Object.assign(drawing, changes);
  listeners.forEach((listener) => listener());
}

export const selected = () => drawing.items.find(({ id }) => id === drawing.selected);

export const saveState = () => open?.state ?? "";

/** The slides whose edits could not be saved, whether or not they are still open. */
export const failures = () => [...books.values()].filter(({ failure }) => failure);

const BLANK = { name: "", note: "", effect: "none", version: 0 };

function publish() {
  const { stored = {}, pending = {} } = open ?? {};
  const all = Object.keys({ ...stored, ...pending })
    .map((id) => ({ id, ...BLANK, ...stored[id], ...pending[id]?.changes }))
    .filter(({ geometry }) => geometry);
  update({ items: all.filter((one) => !one.deleted), deleted: all.filter((one) => one.deleted) });
}

function keep(book, one) {
  if (one.version > (book.stored[one.id]?.version ?? 0)) book.stored[one.id] = one;
}

async function saveOne(book, id) {
  const edit = book.pending[id];
  if (!edit) return;
  const sent = { ...edit.changes };
  const saved = await sendJson(`${book.path}/${id}`, {}, edit);
  keep(book, saved);
  for (const [name, value] of Object.entries(sent)) {
    if (edit.changes[name] !== value) edit.seen[name] = saved.version;
    else for (const part of [edit.changes, edit.seen]) delete part[name];
  }
  if (!Object.keys(edit.changes).length) delete book.pending[id];
  publish();
  if ("effect" in sent || saved.effect !== "none") refresh();
}

/** One shape that is refused does not hold up the others. */
async function save(book) {
  let failure;
  for (const id of Object.keys(book.pending)) await saveOne(book, id).catch((error) => (failure = error));
  if (failure) throw failure;
}

function bookOf(slide) {
  const key = `annotations ${slide.id} ${study.status.me.name}`;
  if (books.has(key)) return books.get(key);
  const book = { slide, path: `api/slides/${slide.id}/annotations`, stored: {}, after: 0 };
  const onState = (text, failed) => {
    const failure = failed ? text : text === "Saved" ? null : book.failure;
    Object.assign(book, { failure, state: failed ? "Not saved" : text });
    update();
  };
  book.saver = autosave(key, () => save(book), onState);
  book.pending = (canEdit() && book.saver.draft()) || {};
  books.set(key, book);
  if (Object.keys(book.pending).length) book.saver.change(book.pending);
  return book;
}

export function openSlide(slide) {
  const book = slide ? bookOf(slide) : null;
  if (book === open) return;
  open = book;
  Object.assign(drawing, { selected: null, tool: null, sketch: null, undoable: [] });
  publish();
}

/** Fetches what others have changed. The top bar says so when the server is away. */
export async function sync() {
  const [book, changes] = [open, study.status.changes];
  if (!book || book.changes === changes || drawing.sketch) return;
  book.changes = changes;
  const news = await get(book.path, { after: book.after }).catch(() => void (book.changes = null));
  for (const one of news ?? []) {
    keep(book, one);
    book.after = Math.max(book.after, one.version);
  }
  if (news?.length) publish();
}

/** Typing is saved after a pause, and anything else at once. */
export function edit(id, changes, { typing = false } = {}) {
  const pending = (open.pending[id] ??= { changes: {}, seen: {} });
  for (const name of Object.keys(changes)) pending.seen[name] ??= open.stored[id]?.version ?? 0;
  Object.assign(pending.changes, changes);
  publish();
  open.saver.change(open.pending);
  if (!typing) open.saver.flush();
}

export function create(kind, geometry) {
  // crypto.randomUUID is missing from pages that are served over plain HTTP.
  const digit = () => (crypto.getRandomValues(new Uint8Array(1))[0] % 16).toString(16);
  const id = "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace(/x/g, digit);
  Object.assign(drawing, { selected: id, hidden: false });
  edit(id, { kind, geometry });
}

export function remove(id) {
  Object.assign(drawing, { selected: null, undoable: [...drawing.undoable, id] });
  edit(id, { deleted: true });
}

export function bringBack(id) {
  Object.assign(drawing, { selected: id, undoable: drawing.undoable.filter((other) => other !== id) });
  edit(id, { deleted: false });
}

export function discard(book) {
  book.pending = {};
  book.saver.change(book.pending);
  book.saver.flush();
  publish();
}

export async function versionsOf(id) {
  const book = open;
  await book.saver.flush();
  return get(`${book.path}/${id}`);
}

export const allSaved = () => open.saver.flush();
