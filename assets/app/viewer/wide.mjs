// Giving the side panels' room to the tissue.

import { byId, h } from "../dom.mjs";

const TITLE = "Hide or show the side panels";

const toggle = h("button", { title: `${TITLE} (W)`, ariaPressed: false }, "Wide");
const isWide = () => byId("page-viewer").classList.contains("no-panels");
let stage;

export function setWide(wide) {
  if (wide === isWide()) return;
  toggle.ariaPressed = wide;
  stage.keepingWhole(() => byId("page-viewer").classList.toggle("no-panels", wide));
}

export const wideKeys = () => [["W", TITLE, ["w"], () => setWide(!isWide())]];

export function startWide(given) {
  stage = given;
  toggle.onclick = () => setWide(!isWide());
  byId("toolbar").append(toggle);
}
