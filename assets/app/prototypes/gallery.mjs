// A card's patches: typical, random or borderline, ten at a time.

import { address, patchLink, patchUrl } from "../api.mjs";
import { button, h, redraw } from "../dom.mjs";
import { capitalised } from "../format.mjs";

const PAGE = 10;
const KINDS = {
  typical: "The patches closest to this prototype",
  random: "Patches drawn at random",
  borderline: "Patches that nearly belong to another prototype",
};

export const linkTo = (model, place) => `${patchLink(...place)}&${new URLSearchParams({ model })}`;

export const pictureOf = (slides, [id, ...square]) => patchUrl(slides[id], ...square);

export function createGallery() {
  const [grid, controls] = [h("div.patches"), h("div.kinds")];
  let [given, kind, start] = [null, "typical", 0];

  function linked(place) {
    const title = `${given.slides[place[0]].name}: open this patch on its slide`;
    const picture = h("img", { loading: "lazy", src: pictureOf(given.slides, place), alt: title });
    picture.onerror = () => picture.replaceWith(h("span.quiet.small", {}, "Cannot be read"));
    return h("a", { href: linkTo(given.query.model, place), title }, picture);
  }

  function brought(_, place) {
    const src = address(`${given.path}/examples/${place}.jpg`, given.query);
    return h("img", { loading: "lazy", src, alt: `Example ${place + 1}, from the model's folder` });
  }

  function turn(newKind, newStart) {
    [kind, start] = [newKind, newStart];
    draw();
  }

  function buttons(total) {
    const kinds = Object.entries(KINDS).map(([name, title]) => {
      const choice = button(capitalised(name), () => turn(name, 0), "subtle");
      return Object.assign(choice, { title, ariaPressed: name === kind });
    });
    const step = (text, ariaLabel, to) => {
      const properties = { ariaLabel, title: ariaLabel, disabled: to < 0 || to >= total };
      return Object.assign(
        button(text, () => turn(kind, to), "subtle"),
        properties,
      );
    };
    const range = h("span.quiet.range", {}, `${start + 1}–${Math.min(total, start + PAGE)} of ${total}`);
    return [
      kinds,
      range,
      step("‹", "Earlier patches", start - PAGE),
      step("›", "More patches", start + PAGE),
    ];
  }

  function draw() {
    const { patches, nothing, query } = given;
    const all = patches[kind];
    if (start >= all.length) start = 0;
    const shown = all.slice(start, start + PAGE);
    redraw(grid, [shown, patches.examples, nothing, query], () => {
      if (shown.length) return shown.map(linked);
      return patches.examples ? Array.from({ length: patches.examples }, brought) : h("p.quiet", {}, nothing);
    });
    redraw(controls, [kind, start, all.length, patches.examples], () => {
      if (all.length) return buttons(all.length);
      return patches.examples > 0 && h("span.quiet", {}, "These examples came with the model.");
    });
  }

  return {
    element: h("div", {}, grid, controls),
    /** `{ patches, slides, path, query, nothing }`; `nothing` is said where there are no patches. */
    show(content) {
      given = content;
      draw();
    },
  };
}
