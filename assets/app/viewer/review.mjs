// The reviewer's verdict and comment and, in blind mode, their own reading first.

import { get, sendJson } from "../api.mjs";
import { autosave } from "../autosave.mjs";
import { byId, fill, h, redraw } from "../dom.mjs";
import { capitalised, probability } from "../format.mjs";
import { query } from "../route.mjs";
import { canEdit, onStudy, refresh, study } from "../study.mjs";
import { onScene, scene } from "./scene.mjs";

const MAX_COMMENT = 10000;
const VERDICTS = { agree: "Y", disagree: "X", unsure: "U" };
const READINGS = { positive: "7", negative: "8", indeterminate: "9" };

const heading = h("h2");
const choices = h("div");
const earlier = h("div.earlier");
const others = h("div.others");
const state = h("span.small", { role: "status" });
const comment = h("textarea.form-control", {
  rows: 1,
  maxLength: MAX_COMMENT,
  placeholder: "Comment (M)",
  ariaLabel: "Comment",
});
/** One saver for each review, so that a comment still reaches the server after moving on. */
const savers = new Map();
let open = null;
let sending = Promise.resolve();

function showState(text, failed) {
  state.textContent = text;
  state.className = `small ${failed ? "error" : "quiet"}`;
}

// The address changes at once, and the slide a moment later: a key in between is meant for neither.
const isShown = () => open && query().slide === scene.slide.id;

const canJudge = () => canEdit() && !scene.slide.hidden && scene.map?.summary.complete;

async function amend(changes) {
  const review = open;
  showState("Saving…");
  try {
    review.mine = await review.send(changes);
    if (review === open) showState("Saved");
  } catch (error) {
    if (review === open) return showState(`Not saved. ${error.message}`, true);
    throw new Error(`The review of ${review.name} was not saved. ${error.message}`);
  }
  draw();
  await refresh();
}

function judge(verdict) {
  if (!isShown() || !canEdit()) return;
  if (canJudge()) amend({ verdict });
  else showState(scene.slide.hidden ? "Give your reading first" : "Wait for the analysis", true);
}

const read = (reading) => isShown() && scene.slide.hidden && amend({ reading });

export const reviewKeys = () => [
  ...Object.entries(VERDICTS).map(([name, key]) => [
    key,
    `Review: ${name}`,
    [key.toLowerCase()],
    () => judge(name),
  ]),
  [
    "7–9",
    "Blind reading: positive, negative, indeterminate",
    [..."789"],
    (key) => read(Object.keys(READINGS)[key - 7]),
  ],
  ["M", "Write a comment; Esc leaves it", ["m"], () => isShown() && comment.focus()],
];

async function load(key, { slide, model }) {
  const [path, which] = [`api/slides/${slide.id}/reviews`, { model: model.reference }];
  const draftKey = `review ${slide.id} ${model.id} ${study.status.me.name}`;
  // One at a time, so that the last of two quick keys is the one that counts.
  const send = (changes) => (sending = sending.catch(() => {}).then(() => sendJson(path, which, changes)));
  if (!savers.has(draftKey)) {
    const onState = (...said) => open?.draftKey === draftKey && showState(...said);
    savers.set(
      draftKey,
      autosave(draftKey, (text) => send({ comment: text }), onState),
    );
  }
  // A new revision may come in the middle of a sentence: save it, and keep the keys from being shortcuts.
  open?.saver.flush();
  const typing = document.activeElement === comment;
  const review = (open = { key, draftKey, send, name: slide.name, saver: savers.get(draftKey), others: [] });
  Object.assign(comment, { value: "", disabled: !typing, readOnly: true });
  showState("");
  await review.saver.flush();
  const stored = await sending.catch(() => {}).then(() => get(path, which));
  if (review !== open) return;
  Object.assign(review, { mine: review.mine ?? stored.mine, others: stored.others, earlier: stored.earlier });
  const draft = canEdit() ? review.saver.draft() : null;
  Object.assign(comment, { value: draft ?? review.mine?.comment ?? "", disabled: false, readOnly: false });
  if (draft != null) review.saver.change(draft);
  draw();
}

function buttons(options, chosen, act, title = capitalised) {
  return h(
    "div.choices",
    {},
    Object.entries(options).map(([name, key]) => {
      const properties = {
        ariaPressed: name === chosen,
        title: `Key ${key}`,
        onclick: () => act(name === chosen ? null : name),
      };
      return h(
        "button.button",
        { ...properties, disabled: !scene.slide.hidden && !canJudge() },
        title(name),
        " ",
        h("kbd", { ariaHidden: true }, key),
      );
    }),
  );
}

const readingName = (reading) => scene.model.training?.[reading] ?? capitalised(reading);

const outdated = (review) => review?.verdict && review.result_key !== scene.slide.key;

function ownPart() {
  const { mine } = open;
  if (scene.slide.hidden) {
    const text = `Your own reading of ${scene.model.training.target}. The call shows once you have given it.`;
    return [h("p.small", {}, text), buttons(READINGS, null, read, readingName)];
  }
  const before = mine?.probability == null ? "" : `, when the score was ${probability(mine.probability)}`;
  return [
    mine?.reading && h("p.small", {}, `Your blind reading: ${readingName(mine.reading)}`),
    outdated(mine) && h("p.note.small", {}, `Your verdict is from before the analysis changed${before}.`),
    buttons(VERDICTS, mine?.verdict, judge),
  ];
}

function earlierPart({ revision, verdict, comment: text, probability: score }) {
  const judged = verdict && [
    ": ",
    h("b", {}, verdict),
    score != null && `, at a score of ${probability(score)}`,
  ];
  return h(
    "p.note.small",
    {},
    `Your review of revision ${revision}`,
    judged,
    text && h("div.quiet", {}, text),
  );
}

function otherLine(review) {
  const said = [
    review.verdict,
    outdated(review) && "before the analysis changed",
    review.reading && `read it as ${readingName(review.reading)}`,
  ];
  return h(
    "p.small",
    {},
    h("b", {}, review.reviewer),
    " ",
    said.filter(Boolean).join(", "),
    review.comment && h("div.quiet", {}, review.comment),
  );
}

function draw() {
  const { slide, model } = scene;
  const wanted = slide?.is_he && model && study.status;
  const key = wanted && [slide.id, model.id, slide.hidden, slide.verdicts].join();
  if (
    wanted &&
    key !== open?.key &&
    !(document.activeElement === comment && key.startsWith(open?.key.split(",", 3).join()))
  )
    load(key, scene);
  if (!wanted) open = null;
  byId("review").hidden = !wanted || !(canEdit() || open.others.length);
  if (!wanted) return;
  heading.textContent = model.training ? "Review" : "Review of the map";
  comment.hidden = !canEdit();
  redraw(
    choices,
    [key, slide.key, open.mine?.verdict, open.mine?.reading, open.mine?.result_key, canJudge(), canEdit()],
    () => canEdit() && ownPart(),
  );
  redraw(earlier, [open.earlier], () => open.earlier && earlierPart(open.earlier));
  redraw(others, [open.others, slide.key], () => open.others.map(otherLine));
}

export function startReview() {
  comment.oninput = () => open.saver.change(comment.value);
  comment.onblur = () => open?.saver.flush();
  comment.addEventListener("keydown", ({ key }) => key === "Escape" && comment.blur());
  fill(byId("review"), h("div.spread", {}, heading, state), earlier, choices, comment, others);
  onScene(draw);
  onStudy(draw);
}
