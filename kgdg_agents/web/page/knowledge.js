// The document or persona, as pieces that can be pinned. They are one stop for the Tab key.

import { $, element } from "./dom.js";

const MOVES = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };

export const shown = { pieces: [], pin: null };
let buttons = [];

export function showPieces({ pieces, notes }) {
  const view = new DocumentFragment();
  shown.pieces = pieces;
  buttons = pieces.map((piece, index) => {
    if (piece.title && piece.title !== pieces[index - 1]?.title) view.append(element("h3", "", piece.title));
    const button = element("button", "piece", piece.text);
    button.title = piece.source;
    button.tabIndex = index ? -1 : 0;
    button.onclick = () => pin(index === shown.pin ? null : index);
    return view.appendChild(button);
  });
  $("pieces").replaceChildren(view);
  $("notes").replaceChildren(...notes.map((note) => element("li", "", note)));
  const count = pieces.length.toLocaleString("en");
  $("count").textContent = ["none yet", "1 piece. Click it to reply from it."][pieces.length]
    ?? `${count} pieces. Click one to reply from it.`;
  $("editor").open = !pieces.length;
  pin(null);
}

export function pin(index) {
  shown.pin = index;
  buttons.forEach((button, place) => button.setAttribute("aria-pressed", place === index));
  $("pinned").hidden = index === null;
  $("pinned").firstChild.textContent = `The next reply is from: ${shown.pieces[index]?.text}`;
  if (index !== null) makeStop(index);
}

export function highlight(evidence) {
  const places = evidence.flatMap((item) => (item.marked?.length ? item.marked : item.passage));
  buttons.forEach((button, place) => button.classList.toggle("evidence", places.includes(place)));
  if (!buttons[places[0]]) return;
  buttons[places[0]].scrollIntoView({ block: "center" });
  makeStop(places[0]);
}

function makeStop(index) {
  buttons.forEach((button, place) => { button.tabIndex = place === index ? 0 : -1; });
}

$("pieces").onkeydown = (event) => {
  if (!(event.key in MOVES)) return;
  event.preventDefault();
  const place = Math.max(0, Math.min(buttons.length - 1, buttons.indexOf(event.target) + MOVES[event.key]));
  makeStop(place);
  buttons[place].focus();
};
