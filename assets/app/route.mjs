// The address bar: which page is shown, and what it shows.

import { address } from "./api.mjs";

const listeners = [];

export const page = () => location.pathname.split("/").pop() || "slides";

export const query = () => Object.fromEntries(new URLSearchParams(location.search));

export const onRoute = (listener) => listeners.push(listener);

const announce = () => listeners.forEach((listener) => listener());

export function go(url, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", url);
  announce();
}

/** Notes the present state in the address, without a new step in the history. */
export function remember(changes) {
  history.replaceState(null, "", address(location.pathname, { ...query(), ...changes }));
}

export function startRouting() {
  addEventListener("popstate", announce);
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    const plain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.defaultPrevented);
    if (link && plain && !link.target && !link.hasAttribute("download")) {
      event.preventDefault();
      go(link.href);
    }
  });
  announce();
}
