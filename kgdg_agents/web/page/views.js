// Builds the page's parts. Text only ever enters as text nodes, so markup in it stays text.

const ORIGINS = { quote: "quoted from the evidence", fallback: "fallback reply" };

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function documentView(pieces, onPin) {
  const view = new DocumentFragment();
  pieces.forEach((piece, index) => {
    if (piece.title !== (pieces[index - 1]?.title ?? "")) view.append(element("h3", "", piece.title));
    const button = element("button", "piece", piece.text);
    button.title = `${piece.source}. Click to pin it.`;
    button.setAttribute("aria-pressed", "false");
    button.onclick = () => onPin(index);
    view.append(button);
  });
  return view;
}

export function replyView(reply, onShow, onEdit) {
  const view = element("div", "turn bot", element("p", "text", reply.text));
  if (reply.origin in ORIGINS) view.append(element("p", "origin", ORIGINS[reply.origin]));
  view.append(...reply.evidence.map((item) => citedView(item, "cited", onShow)));
  if (!reply.evidence.length) view.append(element("p", "origin", "no evidence"));
  if (reply.nearest.length) view.append(element("p", "origin", "nearest passages"));
  view.append(...reply.nearest.map((item) => citedView(item, "nearest", onShow)));
  if (reply.sketch !== null) view.append(sketchView(reply.sketch, onEdit));
  if (reply.gate !== null) view.append(gateView(reply.gate));
  if (reply.plan.length || reply.draft) view.append(workingView(reply));
  return view;
}

function citedView(item, className, onShow) {
  const about = [item.title, item.source, `score ${item.score.toFixed(2)}`].filter(Boolean);
  const view = element("button", className, item.text, element("small", "", about.join(" · ")));
  view.onclick = () => onShow([item]);
  return view;
}

function sketchView(sketch, onEdit) {
  const view = element("button", "sketch", sketch, element("small", "", "The sketch. Click to edit it."));
  view.onclick = onEdit;
  return view;
}

function gateView(gate) {
  const meter = element("meter", "");
  meter.value = gate;
  return element("label", "gate", `Gate: ${Math.round(100 * gate)}% for knowledge `, meter);
}

function workingView(reply) {
  const view = element("details", "working", element("summary", "", "Plan and dual loop"));
  view.open = true;
  reply.plan.forEach((step, index) => {
    const words = step.map(([text, probability]) => {
      const word = element("span", "", text);
      word.style.opacity = 0.2 + 0.8 * probability;
      word.title = `${Math.round(100 * probability)}%`;
      return word;
    });
    view.append(element("p", "step", element("b", "", `Step ${index + 1}`), element("span", "", ...words)));
  });
  view.append(element("p", "loop", element("b", "", "Loop"), element("span", "", loopStory(reply))));
  return view;
}

function loopStory({ draft, evidence }) {
  if (!draft) return "Not run: there was no choice to make, or it is off.";
  const quoted = (items) => items.map((item) => `“${item.text}”`).join(" ") || "no knowledge";
  if (quoted(draft.evidence) === quoted(evidence)) return "Kept the first selection.";
  return `Drafted “${draft.text}” from ${quoted(draft.evidence)}, then re-selected ${quoted(evidence)}`;
}
