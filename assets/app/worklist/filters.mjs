// The worklist's filters, blind mode, and its download.

import { address, sendJson } from "../api.mjs";
import { byId, h, redraw } from "../dom.mjs";
import { canEdit, refresh, study } from "../study.mjs";
import { choice, choose } from "./order.mjs";

export function drawFilters(onChange) {
  const { model, status } = study;
  const set = (changes) => {
    choose(changes);
    onChange();
  };
  const select = (name, label, options, changes = (value) => ({ [name]: value })) => {
    const items = options.map(([value, text]) =>
      h("option", { value, selected: value === choice[name] }, text),
    );
    return h(
      "select.form-select",
      { ariaLabel: label, onchange: ({ target }) => set(changes(target.value)) },
      items,
    );
  };
  const training = model?.training;
  const state = [
    model?.reference,
    model?.prototypes,
    choice.prototype === "",
    choice.sort === "certainty",
    !choice.call,
    !choice.review,
  ];
  redraw(byId("worklist-filters"), state, () => {
    if (!model) return null;
    const calls = training && {
      "": "Any call",
      positive: `Called ${training.positive}`,
      negative: `Called ${training.negative}`,
      uncertain: "Near the threshold",
      unfamiliar: "No call",
      wrong: "Call differs from label",
    };
    const reviews = {
      "": "Any review",
      open: "Not reviewed by me",
      done: "Reviewed by me",
      agree: "Somebody agrees",
      disagree: "Somebody disagrees",
      unsure: "Somebody is unsure",
    };
    const prototypes = [
      ["", "Any prototype mix"],
      ...model.prototypes.map(({ name }, index) => [`${index}`, `Rich in ${name}`]),
    ];
    const share = {
      type: "number",
      min: 0,
      max: 100,
      value: choice.share,
      oninput: ({ target }) => set({ share: +target.value }),
    };
    const doubtful = ({ target }) => set({ sort: target.checked ? "certainty" : "name", descending: false });
    return [
      calls && select("call", "Call", Object.entries(calls)),
      select("review", "Review", Object.entries(reviews)),
      select("prototype", "Prototype", prototypes),
      choice.prototype !== "" && h("label.toggle", {}, "at least", h("input.form-control", share), "%"),
      training &&
        h(
          "label.toggle",
          {},
          h("input.form-check-input", {
            type: "checkbox",
            checked: choice.sort === "certainty",
            onchange: doubtful,
          }),
          "Least certain first",
        ),
      h(
        "a.button.subtle",
        { href: address("api/results.csv", { model: model.reference }), download: "" },
        "Download as CSV",
      ),
    ];
  });
  byId("blind").hidden = !training || !canEdit();
  redraw(byId("blind"), status.me.blind, () => {
    const onchange = ({ target }) =>
      sendJson("api/blind", {}, { blind: target.checked }).then(() => refresh());
    const title = "Hides each slide's call, label and maps until you have given your own reading";
    return [
      h("input.form-check-input", { type: "checkbox", checked: status.me.blind, onchange }),
      h("span", { title }, "Blind mode"),
    ];
  });
}
