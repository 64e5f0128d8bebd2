// Text that saves itself. Until the server has it, the browser keeps a draft, also over a reload.

const AFTER_MS = 600;
const RETRY_MS = 2500;

const saving = new Set();
addEventListener("beforeunload", (event) => saving.size && event.preventDefault());

/**
 * `save(value)` sends any JSON value; calls never overlap. `onState(text, failed)` is for showing.
 * `key` names the thing and the person, since a draft outlives a sign-in.
 */
export function autosave(key, save, onState) {
  const stored = `draft ${location.pathname.replace(/[^/]*$/, "")} ${key}`;
  let [timer, running, pending] = [null, null, null];

  async function send() {
    while (pending) {
      const sent = pending;
      try {
        await save(sent.value);
      } catch (error) {
        // A refusal will not pass by itself, but a lost connection or sign-in may.
        if (![403, 404, 413, 422].includes(error.status)) flushIn(RETRY_MS);
        return onState(`Not saved; the draft is kept. ${error.message}`, true);
      }
      if (pending === sent) pending = null;
      // Another tab may have left a draft of its own there since.
      if (localStorage.getItem(stored) === sent.text) localStorage.removeItem(stored);
    }
    saving.delete(flush);
    onState("Saved", false);
  }

  function flush() {
    clearTimeout(timer);
    if (pending) running ??= send().finally(() => (running = null));
    return running;
  }

  function flushIn(milliseconds) {
    clearTimeout(timer);
    timer = setTimeout(flush, milliseconds);
  }

  return {
    flush,
    /** What was typed and never saved, or null. Show it, and pass it to `change`. */
    draft: () => JSON.parse(localStorage.getItem(stored)),
    busy: () => pending !== null,
    change(value) {
      pending = { value, text: JSON.stringify(value) };
      saving.add(flush);
      onState("Saving…", false);
      flushIn(AFTER_MS);
      localStorage.setItem(stored, pending.text);
    },
  };
}
