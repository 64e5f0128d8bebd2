// Which slides the worklist shows, and in what order. The viewer steps through the same list.

import { stainOf } from "../format.mjs";
import { study } from "../study.mjs";

export const choice = { search: "", sort: "name", descending: false };

const collator = new Intl.Collator("en", { numeric: true, sensitivity: "base" });

const VALUES = {
  name: (slide) => slide.name,
  patient: (slide) => slide.patient,
  stain: stainOf,
  mpp: (slide) => slide.mpp,
  call: (slide) => slide.call?.probability,
  label: (slide) => slide.label,
  patches: (slide) => slide.summary?.patches,
};

let last = {};

export function orderedSlides() {
  const key = JSON.stringify(choice);
  if (last.slides === study.slides && last.key === key) return last.ordered;
  const words = choice.search.toLowerCase().split(/\s+/);
  const value = VALUES[choice.sort] ?? ((slide) => slide.summary?.shares[choice.sort]);
  const ordered = (study.slides ?? []).filter((slide) => {
    const text = [slide.name, slide.patient, stainOf(slide)].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  ordered.sort((one, other) => {
    const [a, b] = [value(one), value(other)];
    if (a == null || b == null) return (a == null) - (b == null);
    return (typeof a === "string" ? collator.compare(a, b) : a - b) * (choice.descending ? -1 : 1);
  });
  last = { slides: study.slides, key, ordered };
  return ordered;
}
