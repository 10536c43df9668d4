// The files, and the pieces, which can be pinned. The pieces are one stop for the Tab key.
// Pins and citations hold pieces and not their indices, which change with the documents.

import { $, button, counted, element } from "./dom.js";
import { keep, recall } from "./memory.js";

const MOVES = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity };
// A browser is slow with many more.
const DRAWN_AT_ONCE = 400;

export const shown = { files: [], pieces: [], pin: recall("pin", null) };
export const isPersona = (piece) => piece.source === "--persona";
// The button of each piece that is drawn, and the pieces that are highlighted, by their indices.
let buttons = new Map();
let marked = [];

export function showKnowledge({ files, pieces, notes }, onRemove) {
  Object.assign(shown, { files, pieces });
  $("files").replaceChildren(...files.map((file) => fileView(file, onRemove)));
  $("notes").replaceChildren(...notes.map((note) => element("li", "", note)));
  const advice = `Click ${pieces.length > 1 ? "one" : "it"} to reply from it.`;
  $("count").textContent = pieces.length ? `${counted(pieces.length, "piece")}. ${advice}` : "none yet";
  marked = [];
  draw(0);
  pin(shown.pin && pieces[indexOf(shown.pin)]);
}

// -1 if it has gone. One that has only moved within its file is found, unless it has a twin there.
export function indexOf({ text, title, file, source }) {
  const isAlike = (piece) => piece.text === text && piece.title === title && piece.file === file;
  const exact = shown.pieces.findIndex((piece) => isAlike(piece) && piece.source === source);
  if (exact >= 0) return exact;
  const first = shown.pieces.findIndex(isAlike);
  return first === shown.pieces.findLastIndex(isAlike) ? first : -1;
}

export function pin(piece) {
  keep("pin", shown.pin = piece ?? null);
  $("pinned").hidden = !piece;
  $("pinned").firstChild.textContent = `The next reply is from: ${piece?.text}`;
  paint();
}

// False if the documents no longer have all of those pieces.
export function highlight(pieces) {
  marked = pieces.map(indexOf);
  if (marked.includes(-1)) marked = [];
  if (marked.length) goTo(marked[0]);
  paint();
  return marked.length > 0;
}

function fileView(file, onRemove) {
  const open = () => goTo(shown.pieces.findIndex((piece) => piece.file === file.name)).focus();
  const remove = button("", () => onRemove(file.name), "Remove");
  remove.setAttribute("aria-label", `Remove ${file.name}`);
  const pages = element("small", "", file.pages ? counted(file.pages, "page") : "");
  return element("li", "row", button("name", open, file.name), pages, remove);
}

const groupOf = (piece) => piece.file ?? (isPersona(piece) ? "Persona" : "Pasted text");
const pageOf = (piece) => piece.source.match(/\.pdf, page (\d+)$/i)?.[1];

function draw(start) {
  const { pieces } = shown, stop = Math.min(pieces.length, start + DRAWN_AT_ONCE), views = [];
  const hasGroups = pieces.some((piece) => groupOf(piece) !== groupOf(pieces[0]));
  buttons = new Map();
  if (start) views.push(button("more", () => goTo(start - 1).focus(), "Earlier pieces"));
  for (let index = start; index < stop; index++) {
    const piece = pieces[index], before = pieces[index - 1];
    const opens = index === start || groupOf(piece) !== groupOf(before);
    if (opens && hasGroups) views.push(element("h3", "group", groupOf(piece)));
    if (pageOf(piece) && (opens || pageOf(piece) !== pageOf(before))) views.push(element("p", "page", `Page ${pageOf(piece)}`));
    if (piece.title && (opens || piece.title !== before.title)) views.push(element("h3", "", piece.title));
    const view = button("piece", () => { pin(piece === shown.pin ? null : piece); makeStop(index); }, piece.text);
    Object.assign(view, { title: isPersona(piece) ? "" : piece.source, onkeydown: (event) => move(event, index) });
    buttons.set(index, view);
    views.push(view);
  }
  if (stop < pieces.length) views.push(button("more", () => goTo(stop).focus(), "Later pieces"));
  $("pieces").replaceChildren(...views);
  makeStop(start);
  paint();
}

function paint() {
  buttons.forEach((view, index) => {
    view.setAttribute("aria-pressed", shown.pieces[index] === shown.pin);
    view.classList.toggle("evidence", marked.includes(index));
  });
}

function goTo(index, block = "center") {
  if (!buttons.has(index)) draw(Math.max(0, index - DRAWN_AT_ONCE / 2));
  makeStop(index);
  buttons.get(index).scrollIntoView({ block });
  return buttons.get(index);
}

function makeStop(stop) {
  buttons.forEach((view, index) => { view.tabIndex = index === stop ? 0 : -1; });
}

function move(event, index) {
  if (!(event.key in MOVES)) return;
  event.preventDefault();
  goTo(Math.max(0, Math.min(shown.pieces.length - 1, index + MOVES[event.key])), "nearest").focus();
}
