// Saved views, which a presenter steps through with one key.

import { get, send, sendJson } from "../api.mjs";
import { button, byId, h, redraw } from "../dom.mjs";
import { go } from "../route.mjs";
import { canEdit, onStudy } from "../study.mjs";
import { writeLink } from "./link.mjs";

let [views, current, naming] = [[], null, false];
let stage;

function show(list) {
  views = list;
  draw();
}

function visit(view) {
  current = view.id;
  go(`viewer?${view.query}`);
  draw();
}

function step(by) {
  const place = views.findIndex(({ id }) => id === current);
  if (views.length) visit(views.at((place < 0 ? Math.min(0, by) : place + by) % views.length));
}

export const viewKeys = () => [
  ["V", "Next saved view; with Shift, back", ["v"], (_, { shiftKey }) => step(shiftKey ? -1 : 1)],
];

function setNaming(value) {
  naming = value;
  draw();
  byId("views").querySelector("input")?.select();
}

function form() {
  const name = h("input.form-control", {
    value: `View ${views.length + 1}`,
    required: true,
    maxLength: 100,
    ariaLabel: "The view's title",
  });
  name.addEventListener("keydown", ({ key }) => key === "Escape" && setNaming(false));
  const onsubmit = async (event) => {
    event.preventDefault();
    writeLink(stage);
    views = await sendJson("api/views", {}, { title: name.value, query: location.search.slice(1) });
    setNaming(false);
  };
  return h("form", { onsubmit }, name, h("small.quiet", {}, "Enter saves. An audience sees a number."));
}

function row(view) {
  const forget = async () => show(await send(`api/views/${view.id}`, {}, "DELETE"));
  return h(
    "div.listed",
    {},
    h("button.row-button", { onclick: () => visit(view), ariaPressed: view.id === current }, view.title),
    canEdit() && h("button.quiet", { onclick: forget, ariaLabel: `Forget ${view.title}` }, "×"),
  );
}

function draw() {
  byId("views").hidden = !(views.length || canEdit());
  redraw(byId("views"), [views, current, naming, canEdit()], () => [
    h(
      "div.spread",
      {},
      h("h2", {}, `Saved views${views.length ? " (V)" : ""}`),
      canEdit() && button("Save", () => setNaming(!naming), "link"),
    ),
    naming && form(),
    views.map(row),
  ]);
}

export function startViews(given) {
  stage = given;
  onStudy(draw);
  get("api/views").then(show);
}
