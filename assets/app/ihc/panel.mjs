// The left panel's list of matched sections, and its controls.

import { send, sendJson } from "../api.mjs";
import { button, byId, h, redraw } from "../dom.mjs";
import { counted } from "../format.mjs";
import { canEdit, refresh } from "../study.mjs";
import { isUsable } from "./alignment.mjs";
import { choose, compare, comparison, MODES, sectionPath, shownIds } from "./comparison.mjs";

const VERDICTS = { good: ["aligned", "quiet"], check: ["check", "doubt"], unreliable: ["unreliable", "for"] };

function sectionRow({ id, name, stain, verdict }) {
  const chosen = shownIds().includes(id);
  const onclick = () => {
    compare({ points: null });
    choose(chosen ? shownIds().filter((other) => other !== id) : [...shownIds(), id]);
  };
  const [text, tone] = VERDICTS[verdict] ?? [chosen ? "aligning…" : "", "quiet"];
  return h(
    "button.row-button",
    { onclick, ariaPressed: chosen, title: name },
    h("span.stain", {}, stain),
    h(`span.small.${tone}`, {}, text),
  );
}

function suggestion({ id, name, stain }) {
  const accept = async () => {
    await send(sectionPath(id));
    await refresh();
    await choose([...shownIds(), id]);
  };
  return h(
    "p.small.quiet",
    {},
    `Is ${name} the ${stain} section of this tissue? `,
    button("Pair them", accept, "link"),
  );
}

function pointControls({ id }) {
  const { he, ihc, problem } = comparison.points;
  const pairs = he.slice(0, ihc.length).map(({ x, y }, place) => [x, y, ihc[place].x, ihc[place].y]);
  const apply = async () => {
    try {
      await sendJson(`${sectionPath(id)}/points`, {}, { pairs });
    } catch (error) {
      return compare({ points: { he, ihc, problem: error.message } });
    }
    await choose(shownIds());
    compare({ points: null });
  };
  const undo = () =>
    compare({
      points: he.length > ihc.length ? { he: he.slice(0, -1), ihc } : { he, ihc: ihc.slice(0, -1) },
    });
  const next =
    he.length > ihc.length ? "Now click the same place on the IHC." : "Click a landmark on the H&E.";
  return [
    h(
      "p.small",
      { role: "status" },
      `${next} ${counted(pairs.length, "pair")} so far; give 3 or more, far apart.`,
    ),
    problem && h("p.small.error", {}, problem),
    h(
      "div.choices",
      {},
      Object.assign(button("Align", apply, "primary"), { disabled: pairs.length < 3 }),
      button("Undo", undo),
      button("Cancel", () => compare({ points: null })),
    ),
  ];
}

function controls(section) {
  const { mode, overlay, amount } = comparison;
  const usable = isUsable(section.verdict);
  const verdicts = section.transform?.verdicts ?? [];
  const doubtful = verdicts.filter((verdict) => verdict === "check").length;
  const modes = Object.entries(MODES).map(([name, title]) =>
    h(
      "button.button",
      { ariaPressed: name === mode, onclick: () => compare({ mode: name }) },
      name === "side" ? "Side" : title,
    ),
  );
  const oninput = ({ target }) => compare({ amount: target.value / 100 });
  const onchange = ({ target }) => compare({ overlay: target.checked });
  const automatic = () =>
    send(`${sectionPath(section.id)}/points`, {}, "DELETE").then(() => choose(shownIds()));
  const byHand = () => compare({ mode: "side", points: { he: [], ihc: [] } });
  return [
    section.verdict &&
      !usable &&
      h(
        "p.note.small",
        {},
        "These sections could not be aligned, so nothing is transferred. Check that they are of one block.",
      ),
    usable && [
      doubtful > 0 &&
        h(
          "p.note.small",
          {},
          `Doubtful: ${doubtful} of ${counted(verdicts.length, "fragment")}. The concordance includes them.`,
        ),
      h("div.choices", {}, modes),
      mode !== "side" &&
        h(
          "label.small.quiet",
          {},
          mode === "blend" ? "H&E ‹ › IHC" : "Divider",
          h("input.amount", { type: "range", value: 100 * amount, ariaLabel: MODES[mode], oninput }),
        ),
      h(
        "label.toggle",
        {},
        h("input.form-check-input", { type: "checkbox", checked: overlay, onchange }),
        "Overlay on the IHC too",
      ),
    ],
    canEdit() &&
      (section.verdict || section.problem) &&
      h(
        "div.spread",
        {},
        button("Match points by hand", byHand, "link"),
        section.transform?.score === null && button("Automatic", automatic, "link"),
      ),
  ];
}

export function drawPanel() {
  const { sections, suggested, shown, mode, points } = comparison;
  const host = byId("sections");
  host.hidden = !(sections.length || suggested.length);
  const state = shown.map(({ id, alignment, problem }) => [id, alignment, problem]);
  redraw(host, [sections, suggested, state, mode, points, canEdit()], () => [
    h("h2", {}, "Matched IHC"),
    sections.map(sectionRow),
    shown.length > 0 && (points ? pointControls : controls)(shown[0]),
    suggested.map(suggestion),
  ]);
}
