// One reply: who wrote it, what it rests on, and how it was planned.

import { element } from "./dom.js";

const SURE = 0.8;

// `onRewrite` is given for the one reply whose sketch may be edited.
export function replyView(turn, noun, onShow, onRewrite) {
  const { reply } = turn;
  const view = element("div", `turn bot ${reply.origin}`, element("p", "origin", originOf(reply, noun)));
  if (turn.before) view.append(element("p", "before", "Before: ", turn.before));
  view.append(element("p", "text", reply.text));
  view.append(...reply.evidence.map((item) => citedView(item, "cited", item.text !== reply.text, onShow)));
  if (reply.nearest.length) view.append(element("p", "label", reply.evidence.length ? "Other passages" : "The nearest passages"));
  view.append(...reply.nearest.map((item) => citedView(item, "nearest", true, onShow)));
  if (reply.gate !== null) view.append(gateView(reply.gate));
  if (onRewrite) view.append(sketchView(turn.sketch || reply.sketch, onRewrite));
  if (reply.plan.length || reply.draft) view.append(workingView(reply, Boolean(onRewrite)));
  return view;
}

function originOf({ origin, evidence, verified }, noun) {
  if (origin === "stock") return "A stock reply";
  if (origin === "quote") return `Quoted from the ${noun}`;
  if (origin === "fallback") return `Not found in the ${noun}`;
  if (!evidence.length) return "Said with no evidence";
  return `Written by the model, from this evidence${verified ? "" : ", and not verified"}`;
}

function citedView(item, className, repeatsText, onShow) {
  const about = [item.title, item.source, `score ${item.score.toFixed(2)}`].filter(Boolean);
  const view = element("button", className, repeatsText ? item.text : "", element("small", "", about.join(" · ")));
  view.onclick = () => onShow([item]);
  return view;
}

function gateView(gate) {
  const meter = element("meter", "");
  meter.value = gate;
  return element("label", "gate", `Gate: ${Math.round(100 * gate)}% for knowledge `, meter);
}

function sketchView(sketch, onRewrite) {
  const input = element("input", "");
  input.value = sketch ?? "";
  input.placeholder = "Your words, with ___ for each gap";
  input.autocomplete = "off";
  input.setAttribute("aria-label", "Edit the words of this reply");
  const form = element(
    "form", "sketch",
    element("p", "label", `${sketch ? "Edit the" : "Type a"} sketch, and the reply follows. ___ is a gap for the model to fill.`),
    element("div", "row", input, element("button", "", "Write again")),
  );
  form.onsubmit = (event) => { event.preventDefault(); onRewrite(input.value); };
  return form;
}

function workingView(reply, isOpen) {
  const view = element("details", "working", element("summary", "", "How it was planned"));
  view.open = isOpen && reply.origin === "model";
  const row = (className, name, ...content) =>
    view.append(element("p", className, element("b", "", name), element("span", "", ...content)));
  reply.plan.forEach((step, index) => row("step", `Step ${index + 1}`, ...step.map(wordView)));
  if (reply.plan.length) view.append(element("p", "label", "The model is surest of the marked words."));
  if (reply.sketch) row("read", "Sketch", reply.sketch);
  if (reply.draft) row("loop", "Loop", loopStory(reply));
  return view;
}

function wordView([text, probability]) {
  const word = element("span", probability >= SURE ? "sure" : "", text);
  word.title = `${Math.round(100 * probability)}%`;
  return word;
}

function loopStory({ draft, evidence }) {
  const quoted = (items) => items.map((item) => `“${item.text}”`).join(" ") || "no knowledge";
  if (quoted(draft.evidence) === quoted(evidence)) return "Kept the first selection.";
  return `Drafted “${draft.text}” from ${quoted(draft.evidence)}, then re-selected ${quoted(evidence)}`;
}
