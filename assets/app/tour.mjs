// The demo's tour: a few cards, each beside the part of the viewer that it explains.

import { button, byId, fill, h } from "./dom.mjs";
import { onRoute, page } from "./route.mjs";
import { onStudy, study } from "./study.mjs";

const SEEN = "tour seen";
const STEPS = [
  [
    "stage-area",
    "These slides are synthetic, and their biomarker is planted. The analysis is real, and runs as you watch. Drag to pan; the wheel zooms.",
  ],
  ["legend", "Each colour is a prototype: a tissue pattern found without labels. Click one to see it alone."],
  ["layers", "Once the model is trained, these layers show where it looked and what it made of each patch."],
  ["review", "Say whether you agree with the call. N goes to the next slide, and ? lists every key."],
  ["to-prototypes", "Name and describe each pattern here, from patches of many patients."],
];

const card = h("div.card.tour", { role: "region", ariaLabel: "Tour" });
let place = 0;

function end() {
  localStorage.setItem(SEEN, "yes");
  draw();
}

function draw() {
  const wanted = study.status?.synthetic && !localStorage.getItem(SEEN) && page() === "viewer";
  const target = wanted ? byId(STEPS[place][0]) : null;
  for (const lit of document.querySelectorAll(".toured")) if (lit !== target) lit.classList.remove("toured");
  if (!wanted) return card.remove();
  if (target.classList.contains("toured")) return;
  target.classList.add("toured");
  const last = place === STEPS.length - 1;
  const next = () => (last ? end() : draw(place++));
  fill(
    card,
    h("h2", {}, `Tour, ${place + 1} of ${STEPS.length}`),
    h("p", {}, STEPS[place][1]),
    h(
      "div.actions",
      {},
      button(last ? "Done" : "Next", next, "primary"),
      !last && button("Skip the tour", end),
    ),
  );
  byId("stage-area").append(card);
}

export function startTour() {
  onStudy(draw);
  onRoute(draw);
}
