// Numbers as they are shown.

export const count = (number) => number.toLocaleString("en");

export const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);

export function duration(seconds) {
  if (seconds < 58) return `${Math.max(5, 5 * Math.round(seconds / 5))} s`;
  return seconds < 5400 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export const length = (microns) =>
  microns >= 1000 ? `${+(microns / 1000).toPrecision(3)} mm` : `${+microns.toPrecision(3)} µm`;

export const stainOf = (slide) => (slide.brightfield ? (slide.stain ?? "H&E (assumed)") : "Not brightfield");

export const signed = (number, digits = 2) => {
  const size = Math.abs(number).toFixed(digits);
  return `${+size === 0 ? "" : number < 0 ? "−" : "+"}${size}`;
};

/** Never 0.00 or 1.00: no model is that sure. */
export const probability = (value) => (value < 0.005 ? "<0.01" : value >= 0.995 ? ">0.99" : value.toFixed(2));

/** The class that a call names, and the CSS class that colours it. */
export const classOf = (model, positive) =>
  positive ? [model.training.positive, "for"] : [model.training.negative, "against"];

export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
