// The model's call on this slide, how far to trust it, and the call on its patient.

import { address } from "../api.mjs";
import { byId, h, redraw } from "../dom.mjs";
import { classOf, counted, probability, signed } from "../format.mjs";
import { onScene, scene } from "./scene.mjs";

const left = (value) => `${100 * value}%`;

function gauge({ probability: value, interval, threshold, positive }) {
  const [low, high] = interval ?? [value, value];
  const side = positive == null ? "" : `.${classOf(scene.model, positive)[1]}`;
  return h(
    "div.gauge",
    { ariaHidden: true },
    h(`span.score${side}`, { style: { left: left(low), width: left(high - low) } }),
    h("span.threshold", { style: { left: left(threshold) } }),
  );
}

function verdict({ positive, interval }) {
  if (interval) return h("span.quiet", {}, `provisional, ${interval.map(probability).join("–")}`);
  if (positive == null) return h("span.tag.warning", {}, "No call");
  const [name, side] = classOf(scene.model, positive);
  return h(`span.${side}`, {}, `favours ${name}`);
}

function score(call) {
  const { positive } = scene.model.training;
  const title = `The probability of ${positive}${call.interval ? ", with a 95% interval for its final value" : ""}`;
  return [
    h(
      "div.headline",
      { title },
      h(call.unfamiliar ? "b.quiet" : "b", {}, probability(call.probability)),
      verdict(call),
    ),
    gauge(call),
    call.unfamiliar &&
      h(
        "p.note",
        {},
        "This slide is unlike the training data: another tissue, stain or scanner. Do not rely on its score or heatmaps.",
      ),
  ];
}

function waiting() {
  const text = scene.model.training.heads.includes("attention")
    ? "The score comes when every patch is in: attention makes this call, and a sample could miss a small focus."
    : "A provisional score comes after the first patches.";
  return h("p.quiet", {}, text);
}

function trainingNote({ training }) {
  if (!training) return h("p.quiet.small", {}, "This patient was not seen in training.");
  const held = training.held_out;
  const apart = held && [
    ` Scored while held out${scene.patient.slides.length ? " (all slides)" : ""}: `,
    h("b", {}, probability(held.probability)),
    `, ${classOf(scene.model, held.positive)[0]}.`,
  ];
  return h("p.note.small", {}, "This patient was in the training set.", apart);
}

function patientCall({ slides, call, job }) {
  if (!slides.length) return null;
  const pending = job?.error ?? (job?.state === "cancelled" ? "Stopped." : "Comes once all are analysed.");
  const links = slides.map(({ id, name }) =>
    h(
      "a.spread.small",
      {
        href: address("viewer", { slide: id }),
        title: name,
        ariaCurrent: id === scene.slide.id ? "page" : null,
      },
      h("span", {}, name),
      call &&
        h(
          "span",
          { title: "This slide's evidence in the patient's call" },
          id in call.slides ? signed(call.slides[id]) : "–",
        ),
    ),
  );
  const outcome = call
    ? [h("b", {}, probability(call.probability)), " ", verdict(call)]
    : h("span.quiet", {}, pending);
  return h(
    "details.patient",
    {},
    h("summary", {}, `Patient, ${counted(slides.length, "slide")}: `, outcome),
    links,
  );
}

function draw() {
  const { model, map, patient, job, slide } = scene;
  const training = model?.training;
  const call = map?.summary.call;
  const shown = training && !slide.hidden && (map || job?.state === "running");
  const others = patient && { ...patient, job: patient.job && [patient.job.state, patient.job.error] };
  redraw(byId("call"), shown && [slide.id, slide.label, model.id, call, others], () => {
    if (!shown) return null;
    const [low, high] = training.auc_interval.map((value) => value.toFixed(2));
    const cohort = counted(training.counts.positive + training.counts.negative, training.unit);
    return [
      h(
        "div.spread",
        {},
        h("h2", {}, training.target),
        slide.label && h("span.quiet.small", {}, `Label: ${slide.label}`),
      ),
      call ? score(call) : waiting(),
      h(
        "div.quiet.small",
        {},
        `Probability of ${training.positive} · threshold ${training.threshold.toFixed(2)}`,
      ),
      h("p.quiet.small", {}, `Held-out AUC ${training.auc.toFixed(2)} (${low}–${high}), ${cohort}`),
      patient && [patientCall(patient), call && trainingNote(patient)],
    ];
  });
}

export const startCall = () => onScene(draw);
