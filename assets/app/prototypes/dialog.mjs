// A modal dialog that exists while it is open.

import { button, h } from "../dom.mjs";

export function showDialog(kind, title, ...content) {
  const heading = h(
    "div.spread",
    {},
    h("h1", {}, title),
    button("Close", () => dialog.close()),
  );
  const dialog = h(`dialog.prototype-dialog.${kind}`, { ariaLabel: title }, heading, content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll(".prototype-dialog")) dialog.close();
}
