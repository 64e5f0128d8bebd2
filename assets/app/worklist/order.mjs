// Which slides the worklist shows, and in what order. The viewer steps through the same list.

import { stainOf } from "../format.mjs";
import { study } from "../study.mjs";

// A call this close to the threshold, in log-odds, would take little to overturn.
const UNCERTAIN = 0.5;

const UNFILTERED = { search: "", call: "", review: "", prototype: "", share: 25 };
export const choice = {
  ...UNFILTERED,
  sort: "name",
  descending: false,
  ...JSON.parse(sessionStorage.getItem("worklist")),
};

export function choose(changes = UNFILTERED) {
  sessionStorage.setItem("worklist", JSON.stringify(Object.assign(choice, changes)));
}

const collator = new Intl.Collator("en", { numeric: true, sensitivity: "base" });
const logit = (value) => Math.log(value / (1 - value));

/** For a patient who was trained on, only the held-out score says anything. */
const fairCall = (slide) => slide.held_out ?? slide.call;

function certainty(slide) {
  const call = fairCall(slide);
  if (!call || !study.model?.training) return null;
  return call.positive == null
    ? 0
    : Math.abs(logit(call.probability) - logit(study.model.training.threshold));
}

function contradictsLabel(slide) {
  const [call, { label }] = [fairCall(slide), slide];
  const other = study.model.training[call?.positive ? "negative" : "positive"];
  return call?.positive != null && label?.toLowerCase() === other.toLowerCase();
}

const VALUES = {
  name: (slide) => slide.name,
  patient: (slide) => slide.patient,
  stain: stainOf,
  mpp: (slide) => slide.mpp,
  call: (slide) => slide.call?.probability,
  certainty,
  label: (slide) => slide.label,
  review: (slide) => slide.verdict ?? slide.verdicts?.[0],
  patches: (slide) => slide.summary?.patches,
};

export const CALLS = {
  positive: (slide) => slide.call?.positive === true,
  negative: (slide) => slide.call?.positive === false,
  uncertain: (slide) => slide.call?.positive != null && certainty(slide) < UNCERTAIN,
  unfamiliar: (slide) => slide.call && slide.call.positive == null,
  wrong: contradictsLabel,
};

const anyone = (verdict) => (slide) => slide.verdict === verdict || slide.verdicts?.includes(verdict);

export const REVIEWS = {
  open: (slide) => slide.is_he && !slide.verdict,
  done: (slide) => slide.verdict,
  agree: anyone("agree"),
  disagree: anyone("disagree"),
  unsure: anyone("unsure"),
};

function filters() {
  const { model } = study;
  const words = choice.search.toLowerCase().split(/\s+/).filter(Boolean);
  const found = (slide) => {
    const text = [slide.name, slide.patient, stainOf(slide)].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const rich = (slide) => 100 * slide.summary?.shares?.[choice.prototype] >= choice.share;
  return [
    words.length && found,
    model?.training && CALLS[choice.call],
    model && REVIEWS[choice.review],
    model?.prototypes[choice.prototype] && rich,
  ].filter(Boolean);
}

let last = {};

/** Slides seen since the worklist was left stay in place, though a review takes them out of a filter. */
export const visited = new Set();

export function orderedSlides() {
  const key = JSON.stringify([choice, visited.size]);
  if (last.slides === study.slides && last.key === key) return last.ordered;
  const value = VALUES[choice.sort] ?? ((slide) => slide.summary?.shares?.[choice.sort]);
  const tests = filters();
  const rows = (study.slides ?? [])
    .filter((slide) => visited.has(slide.id) || tests.every((test) => test(slide)))
    .map((slide) => [value(slide), slide]);
  // They come in the order of their names.
  if (choice.sort !== "name" || choice.descending) {
    rows.sort(([a], [b]) => {
      if (a == null || b == null) return (a == null) - (b == null);
      return (typeof a === "string" ? collator.compare(a, b) : a - b) * (choice.descending ? -1 : 1);
    });
  }
  last = { slides: study.slides, key, ordered: rows.map(([, slide]) => slide) };
  return last.ordered;
}
