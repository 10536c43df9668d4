// One reply: who wrote it, what it rests on, and how it was planned.

import { button, element } from "./dom.js";
import { isPersona } from "./knowledge.js";

const SURE = 0.8;

// `onRewrite` is given for a reply whose sketch may be edited.
export function replyView(turn, onShow, onRewrite) {
  const { reply } = turn;
  const view = element("div", `turn bot ${reply.origin}`, element("p", "origin", originOf(reply)), element("p", "text", reply.text));
  view.append(...reply.notes.map((note) => element("p", "note", note)));
  if (turn.before) view.append(element("p", "before", "Before: ", turn.before));
  view.append(...reply.evidence.map((item) => passageView(item, "cited", reply, onShow)));
  if (reply.gate !== null) view.append(gateView(reply.gate));
  if (onRewrite) view.append(sketchView(turn.sketch || reply.sketch, onRewrite));
  if (reply.nearest.length) view.append(element("p", "label", reply.evidence.length ? "Other passages" : "The nearest passages"));
  view.append(...reply.nearest.map((item) => passageView(item, "nearest", reply, onShow)));
  if (reply.plan.length || reply.draft) view.append(workingView(reply));
  return view;
}

function originOf({ origin, evidence, nearest, verified }) {
  const [first] = [...evidence, ...nearest], noun = first && isPersona(first) ? "persona" : "documents";
  if (origin === "stock") return "A stock reply";
  if (origin === "quote") return `Quoted from the ${noun}`;
  if (origin === "fallback") return `Not found in the ${noun}`;
  if (!evidence.length) return "Said with no evidence";
  return `Written by the model, ${verified ? "from this evidence" : "and not verified"}`;
}

function passageView(item, className, reply, onShow) {
  // A passage that was not searched for has a score of 1, which says nothing.
  const isScored = item.confidence !== null || item.score < 1;
  const how = reply.pinned && className === "cited" ? "pinned" : isScored && `score ${item.score.toFixed(2)}`;
  const about = [item.title, isPersona(item) ? "Persona" : item.source, how].filter(Boolean).join(" · ");
  const isTheReply = reply.origin === "quote" && item.text === reply.text;
  const text = element("span", "", ...(isTheReply ? [] : withMarks(item)));
  return button(className, () => onShow(item), text, element("small", "", about));
}

function withMarks({ text, marked_texts: used }) {
  const parts = [];
  for (const sentence of used) {
    const at = text.indexOf(sentence);
    if (at < 0) continue;
    parts.push(text.slice(0, at), element("mark", "", sentence));
    text = text.slice(at + sentence.length);
  }
  return [...parts, text];
}

function gateView(gate) {
  const meter = element("meter", "");
  meter.value = gate;
  return element("label", "gate", `Gate: ${Math.round(100 * gate)}% for knowledge `, meter);
}

function sketchView(sketch, onRewrite) {
  const input = element("input", "");
  input.value = sketch ?? "";
  input.autocomplete = "off";
  input.setAttribute("aria-label", "Edit the words of this reply");
  const form = element(
    "form", "sketch",
    element("p", "label", `${sketch ? "Edit the" : "Type a"} sketch of this reply. ___ is a gap for the model to fill.`),
    element("div", "row", input, element("button", "", "Write again")),
  );
  form.onsubmit = (event) => { event.preventDefault(); onRewrite(input.value); };
  return form;
}

function workingView(reply) {
  const view = element("details", "working", element("summary", "", "How it was planned"));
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
