// The heatmaps: what each one shows, how its values become colours, and its colour bar's words.

import { count, percent, probability, signed } from "../format.mjs";
import { stain, stainName } from "../ihc/concordance-stain.mjs";
import { scene } from "./scene.mjs";

// Even attention is 1×. With a narrower scale, slight unevenness would look like a hot spot.
const MIN_ATTENTION_TOP = 4;

/** 256 colours [r, g, b, a] through evenly spaced stops. */
function ramp(...stops) {
  const parsed = stops.map((hex) => [1, 3, 5, 7].map((at) => parseInt(hex.slice(at, at + 2) || "ff", 16)));
  const colours = Array.from({ length: 256 }, (_, step) => {
    const at = (step / 255.001) * (stops.length - 1);
    const [low, high] = [parsed[Math.floor(at)], parsed[Math.floor(at) + 1]];
    return low.map((value, channel) => Math.round(value + (high[channel] - value) * (at % 1)));
  });
  return {
    packed: new Uint32Array(Uint8Array.from(colours.flat()).buffer),
    css: colours.map(([r, g, b, a]) => `rgb(${r} ${g} ${b} / ${a / 255})`),
    gradient: `linear-gradient(90deg, ${stops})`,
  };
}

const training = () => scene.model.training;
export const times = (value) => `${+value.toPrecision(2)}×`;

/** Where a value stands among the training cohort's patches, from 0 to 100. */
export const percentile = (name, value) =>
  Math.min(100, training().scales[name].filter((mark) => mark < value).length);

/**
 * `scale()` gives `value(patch)`, its `place` from 0 to 1 on the bar, and the `label` of a place.
 * A layer that has `finer` cells gives their values from `scale(arrays)`, on the same scale.
 * Attention and evidence are stored as parts of a sum, and shown as rates that compare across slides.
 */
export const HEAT = {
  attention: {
    title: "Attention",
    key: "A",
    colours: ramp("#1d0838", "#3f1470", "#73288c", "#d5713f", "#ffd83d"),
    offered: (model) => model?.training?.scales.attention,
    finer: true,
    scale({ attention } = scene.map) {
      const top = Math.max(MIN_ATTENTION_TOP, training().scales.attention[99]);
      const { summary } = scene.map;
      return {
        value: (patch) => attention[patch] * summary.analysed,
        place: (value) => 0.5 + Math.log(value) / Math.log(top) / 2,
        label: (place) => times(top ** (2 * place - 1)),
      };
    },
    heading: () => "Attention: weight against an even share",
    note: () =>
      "Where the model looked, not which class it saw." +
      (training().heads.includes("attention") ? "" : " This map has no part in the call."),
  },
  prediction: {
    title: "Prediction",
    key: "D",
    diverging: true,
    colours: ramp("#1d4fb0", "#6f9be0", "#e4e0dc", "#ec8468", "#b8182a"),
    offered: (model) => model?.training,
    finer: true,
    scale({ prediction } = scene.map) {
      return {
        value: (patch) => prediction[patch],
        place: (value) => value,
        label: (place) => `${+place.toFixed(2)}`,
      };
    },
    heading: () => `Probability of ${training().positive}, from each patch alone`,
    note: () => "The score if every patch were like this one.",
  },
  evidence: {
    title: "Evidence",
    key: "E",
    diverging: true,
    colours: ramp("#0b5fd0", "#4c8fe8d0", "#ffffff20", "#f0704cd0", "#d81e12"),
    offered: (model) => model?.training,
    finer: true,
    scale({ evidence } = scene.map) {
      const marks = training().scales.evidence;
      const top = Math.max(-marks[1], marks[99], 0.5);
      const { summary } = scene.map;
      return {
        value: (patch) => evidence[patch] * summary.analysed,
        place: (value) => 0.5 + value / top / 2,
        label: (place) => signed(top * (2 * place - 1), 1),
      };
    },
    heading: () => `Evidence: ${training().negative} ‹ › ${training().positive}`,
    note: () => "In log-odds. The slide's total is the baseline plus the average of all its patches.",
  },
  similarity: {
    title: "Similar to a patch",
    key: "S",
    colours: ramp("#ffffff00", "#fff06070", "#a5e030", "#10a060", "#003c8c"),
    offered: (model) => model,
    ready: () => scene.map?.cells && scene.similar?.similarity,
    source: () => scene.similar,
    scale() {
      const { similarity } = scene.similar;
      return {
        value: (patch) => similarity[patch],
        place: (value) => value,
        label: (place) => `${+place.toFixed(2)}`,
      };
    },
    heading: () => "Similarity to the outlined patch",
    note: () => "1 is identical. It compares appearance, and says nothing of the call.",
  },
  ihc: {
    title: "IHC stain",
    key: "I",
    colours: ramp("#fff7e0", "#f5c060", "#d9782d", "#96380f", "#401400"),
    offered: (model) => model && scene.section && !scene.slide?.hidden,
    ready: () => scene.map?.cells && scene.section && stain.share,
    source: () => stain.share,
    control: () => stain.slider,
    cutoffName: "Hide under",
    scale: () => ({
      value: (patch) => stain.share[patch],
      // So that scattered positive cells show.
      place: Math.sqrt,
      label: (place) => percent(place ** 2),
    }),
    heading: () => `${scene.section.stain}: ${stainName()} share of the tissue`,
    note: () =>
      `At each patch's matched place, over optical density ${stain.threshold}. Unmatched tissue is not coloured.`,
  },
};

/** patch -> its step in the layer's colours, or -1 where it is unscored or under the threshold. */
export function steps(heat, arrays) {
  const { value, place } = heat.scale(arrays);
  const { cutoff } = scene;
  return (patch) => {
    const at = Math.max(0, Math.min(1, place(value(patch))));
    return (heat.diverging ? Math.abs(2 * at - 1) : at) >= cutoff ? Math.round(255 * at) : -1;
  };
}

function stainLines(patch) {
  if (!scene.section || !stain.share) return [];
  const [share, name] = [stain.share[patch], scene.section.stain];
  if (Number.isNaN(share)) return [`${name}: no matched tissue`];
  return [`${name}: ${percent(share)} ${stainName()} · nuclei ${percent(stain.arrays.nuclei[patch])}`];
}

/** A patch's raw values, a line for each. */
export function heatLines(patch) {
  const alike = scene.similar?.similarity ? [`Similarity ${scene.similar.similarity[patch].toFixed(2)}`] : [];
  const others = [...alike, ...stainLines(patch)];
  if (!scene.map.evidence) return others;
  if (Number.isNaN(scene.map.prediction[patch])) return ["An artefact, left out of the call", ...others];
  const [evidence, attention] = ["evidence", "attention"].map(
    (name) => scene.map[name] && HEAT[name].scale().value(patch),
  );
  const raw = (name) => scene.map[name][patch].toPrecision(2).replace("-", "−");
  return [
    attention != null &&
      `Attention ${times(attention)} (weight ${raw("attention")}), percentile ${percentile("attention", attention)}`,
    `Prediction ${probability(scene.map.prediction[patch])}`,
    `Evidence ${signed(evidence)}, percentile ${percentile("evidence", evidence)}`,
    `As one of ${count(scene.map.summary.analysed)} patches, it adds ${raw("evidence")} to the total`,
    ...others,
  ].filter(Boolean);
}
