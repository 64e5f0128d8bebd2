// Starts the pages once Dash has drawn their frames, and shows the one that the address names.

import { address } from "./api.mjs";
import { byId } from "./dom.mjs";
import { startHeader } from "./header.mjs";
import * as models from "./models/page.mjs";
import { go, onRoute, page, startRouting } from "./route.mjs";
import { poll, refresh } from "./study.mjs";
import * as viewer from "./viewer/page.mjs";
import * as slides from "./worklist/page.mjs";

const PAGES = { slides, viewer, models };

function showPage() {
  if (!Object.hasOwn(PAGES, page())) return go("./", { replace: true });
  for (const name of Object.keys(PAGES)) {
    byId(`page-${name}`).hidden = name !== page();
    byId(`to-${name}`).ariaCurrent = name === page() ? "page" : null;
  }
  document.title = "Morphoscope";
  for (const [name, module] of Object.entries(PAGES)) if (name !== page()) module.hide?.();
  PAGES[page()].show();
}

export async function start() {
  startHeader();
  for (const module of Object.values(PAGES)) module.start();
  onRoute(showPage);
  startRouting();
  await refresh();
  poll();
}

export async function dialogDone({ dialog, slide }) {
  await refresh();
  if (dialog === "discover" && page() !== "viewer") go(address("viewer", { slide }));
}
