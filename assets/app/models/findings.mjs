// The bar that chooses between the model's own figures and the study's stored results.

import { address, get } from "../api.mjs";
import { button, byId, h, openDialog, redraw } from "../dom.mjs";
import { go, page, query } from "../route.mjs";
import { canEdit, study } from "../study.mjs";

let stored = null;
let [asking, awaited] = [false, false];

/** The result that the address names, if the study has it. */
export const chosenFindings = () => stored?.find(({ id }) => id === query().findings);

/** Whether it is not yet known what the address names. */
export const undecided = () => Boolean(query().findings) && !stored;

/** Calls `changed` if the list has changed, or opens the result that was asked for here. */
export async function listFindings(changed) {
  if (asking) return;
  asking = true;
  const before = stored;
  // The header already says when the server cannot be reached.
  stored = await get("api/findings").catch(() => stored);
  asking = false;
  if (JSON.stringify(stored) === JSON.stringify(before)) return;
  if (awaited && stored.length && page() === "models") {
    awaited = false;
    go(address("models", { findings: stored[0].id }));
  } else changed();
}

function ask(dialog, request) {
  awaited = true;
  openDialog(dialog, request);
}

export function showFindingsBar(labelled) {
  const trained = study.status.models.some((model) => model.training);
  const [chosen, model] = [chosenFindings()?.id, study.model?.reference];
  const target = study.model?.training?.target;
  const bar = byId("findings-bar");
  bar.hidden = !stored?.length && !(canEdit() && (trained || labelled));
  redraw(bar, [stored, chosen, model, trained, labelled, canEdit()], () => {
    const link = (id, kind, title) =>
      h(
        "a",
        { href: address("models", { findings: id }), title, ariaCurrent: id === chosen ? "page" : null },
        h("small", {}, kind),
        h("span", {}, title),
      );
    const links = (stored ?? []).map(({ id, kind, title }) => link(id, kind, title));
    return [
      h("nav", { ariaLabel: "Results" }, link(undefined, "model", model ?? "None yet"), links),
      canEdit() && trained && button("Evaluate", () => ask("evaluate", { model })),
      canEdit() && labelled && button("Compare methods", () => ask("compare", { target })),
    ];
  });
}
