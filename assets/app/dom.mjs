// Building elements. Text is only ever added as text, never parsed as HTML.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** h("button.primary", { onclick }, "Save"); null, false and "" children are skipped. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  element.append(...present(children));
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...present(children));

/** Redraws only when `state` has changed, so that polling does not steal a click or the focus. */
export function redraw(element, state, draw) {
  const signature = JSON.stringify(state);
  if (element.signature === signature) return;
  element.signature = signature;
  const controls = () => [...element.querySelectorAll("button, a")];
  const focused = controls().indexOf(document.activeElement);
  fill(element, draw());
  controls()[focused]?.focus({ preventScroll: true });
}

export const button = (label, onclick, kind = "") =>
  h(`button.button${kind && "."}${kind}`, { type: "button", onclick }, label);

export const swatch = (colour) => h("span.swatch", { style: { background: colour } });

export const openDialog = (name, request = {}) =>
  window.dash_clientside.set_props(`${name}-request`, { data: { ...request, at: Date.now() } });
