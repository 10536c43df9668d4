import { $, element } from "./dom.js";
import { change, changeAgain } from "./given.js";
import { highlight, indexOf, isPersona, pin, showKnowledge, shown } from "./knowledge.js";
import { keep, recall } from "./memory.js";
import { replyView } from "./reply.js";
import { asSize, call, closeChat, settings } from "./server.js";

const NAMES = { conddl: "ConDDL", dcdial: "DcDial" };
const TURNS_TO_RESUME = 40;
// The server keeps the chat this long after the page has gone, in case that was a reload.
const SECONDS_TO_COME_BACK = 60;
const BOXES = ["message", "keywords", "sketch", "pasted", "persona"];

// A turn is what was asked, as {text, keywords, sketch, pin}, with its `reply`. A pending one has none.
// One that writes the last reply again has that reply's text as `before`.
const state = { chat: null, model: null, isBusy: false, turns: recall("turns", []), pending: recall("pending", null) };

// One request at a time, so that a reply's indices always refer to the pieces on show.
async function busy(status, work) {
  if (state.isBusy) return;
  setBusy(status);
  $("error").hidden = true;
  try {
    await work();
  } catch (error) {
    $("unlock").hidden = error.status !== 401;
    if (error.status === 401) $("key").focus();
    if (error.status !== 401 || settings.key) complain(error.status === 401 ? "That key is wrong." : error.message);
  }
  setBusy("");
}

function setBusy(status) {
  state.isBusy = Boolean(status);
  $("status").textContent = status;
  $("file").disabled = state.isBusy;
  // A disabled button would lose the keyboard's focus.
  for (const id of ["send", "use", "use-persona", "restart"]) $(id).setAttribute("aria-disabled", state.isBusy);
}

function complain(message) {
  $("error").textContent = message;
  $("error").hidden = false;
}

function fill(box, text) {
  keep(box, $(box).value = text);
}

// The server may have closed the chat, or restarted. Then it is told everything again.
async function inChat(request) {
  if (state.chat) {
    try {
      return await request();
    } catch (error) {
      if (error.status !== 404) throw error;
    }
  }
  await openChat();
  return request();
}

// `left` is the chat from before a reload, which the server may still have.
async function openChat(left) {
  if (state.chat) await closeChat(state.chat);
  state.chat = null;
  describe(await call("GET", "model"));
  const kept = left && await call("GET", `chats/${left}/knowledge`).catch(() => null);
  const opened = kept ? { id: left } : await call("POST", "chats", {});
  try {
    const listed = kept || await changeAgain(opened.id, opened);
    await resume(opened.id, state.turns);
    state.chat = opened.id;
    show(listed);
  } finally {
    if (!state.chat) closeChat(opened.id);
  }
}

function resume(chat, turns) {
  const pairs = turns.slice(-TURNS_TO_RESUME).map(({ text, reply }) => [{ text }, { text: reply.text, by_bot: true }]);
  return call("PUT", `chats/${chat}/history`, { turns: pairs.flat() });
}

function show(listed) {
  showKnowledge(listed, (name) => busy("Removing…", async () => {
    show(await inChat(() => change(state.chat, { name, isRemoved: true })));
    $("knowledge-heading").focus();
  }));
  $("persona").value ||= shown.pieces.filter(isPersona).map((piece) => piece.text).join("\n");
  showTurns();
}

// An empty box takes away what it gave before.
async function useBox(box, given, isFromBox) {
  if (!$(box).value.trim() && !shown.pieces.some(isFromBox)) throw new Error("The box is empty. Type or paste some text.");
  show(await inChat(() => change(state.chat, given)));
  $(box).closest("details").open = false;
  goToMessage();
}

// A file that is refused does not stop the others.
async function addFiles(files) {
  const most = state.model.limits.max_file_bytes, notes = [], refusals = [];
  for (const file of files) {
    setBusy(`Reading ${file.name}…`);
    try {
      if (file.size > most) throw new Error(`${file.name} is over ${asSize(most)}. Split it, or keep only a part.`);
      // A copy, as a browser refuses to read a file again once it has changed on disk.
      const given = { name: file.name, blob: new Blob([await file.arrayBuffer()]) };
      const listed = await inChat(() => change(state.chat, given));
      if (shown.files.some(({ name }) => name === listed.added)) notes.push(`${listed.added} replaced the file of that name.`);
      notes.push(...listed.notes);
      show({ ...listed, notes });
      $("editor").open = false;
    } catch (error) {
      if (error.status === 401) throw error;
      refusals.push(error.message.includes(file.name) ? error.message : `${file.name}: ${error.message}`);
    }
  }
  if (refusals.length) throw new Error(refusals.join("\n"));
  if (!notes.length) goToMessage();
}

// The boxes and the pin are emptied now, so that what is set while the reply is written stays.
function send() {
  const [text, keywords, sketch] = ["message", "keywords", "sketch"].map((box) => $(box).value);
  if (!text.trim()) throw new Error("Type a message first.");
  const asked = { text, keywords, sketch, pin: shown.pin };
  for (const box of ["message", "keywords", "sketch"]) fill(box, "");
  pin(null);
  return answer(asked);
}

async function answer(asked) {
  const isRewrite = "before" in asked, earlier = isRewrite ? state.turns.slice(0, -1) : state.turns;
  setTurns(state.turns, asked);
  try {
    const reply = await inChat(async () => {
      if (isRewrite) await resume(state.chat, earlier);
      return ask(asked);
    });
    setTurns([...earlier, { ...asked, reply }]);
    if (isRewrite) $("log").querySelector(".sketch input")?.focus({ preventScroll: true });
  } catch (error) {
    setTurns(state.turns);
    if (isRewrite) await resume(state.chat, state.turns).catch(() => {});
    else takeBack(asked);
    throw error;
  }
}

async function ask({ text, keywords, sketch, pin: pinned }) {
  const index = pinned && indexOf(pinned);
  if (index === -1) throw new Error("The pinned piece is no longer in the documents.");
  // A tick sends null, for the server's own checks, unless it makes none.
  const strict = $("strict").checked && (state.model.strict === false || null);
  const body = { text, keywords: keywords.split(","), sketch, pin: index, strict };
  const reply = await call("POST", `chats/${state.chat}/replies`, body);
  const piecesAt = (list) => list.map((at) => shown.pieces[at]);
  for (const item of [...reply.evidence, ...reply.nearest]) {
    Object.assign(item, { passage: piecesAt(item.passage), marked: piecesAt(item.marked) });
  }
  return reply;
}

function takeBack({ text, keywords, sketch, pin: pinned }) {
  fill("message", `${text} ${$("message").value}`.trim());
  fill("keywords", $("keywords").value || keywords);
  fill("sketch", $("sketch").value || sketch);
  pin(shown.pin ?? (pinned && shown.pieces[indexOf(pinned)]));
}

function setTurns(turns, pending = null) {
  Object.assign(state, { turns, pending });
  keep("pending", pending);
  if (!keep("turns", turns)) keep("turns", turns.slice(-TURNS_TO_RESUME));
  showTurns();
}

const usedOf = (item) => (item.marked.length ? item.marked : item.passage);

// Only what has changed is drawn again, or a screen reader would read out the whole chat.
const views = new WeakMap();
function showTurns() {
  const turns = state.pending && !("before" in state.pending) ? [...state.turns, state.pending] : state.turns;
  const wanted = turns.map((turn) => views.get(turn) ?? views.set(turn, turnView(turn)).get(turn));
  [...$("log").children].filter((view) => !wanted.includes(view)).forEach((view) => view.remove());
  for (const view of wanted.slice(0, state.turns.length).slice(0, -1)) view.querySelector(".sketch")?.remove();
  $("log").append(...wanted.filter((view) => !view.isConnected));
  $("welcome").hidden = turns.length > 0;
  $("welcome").textContent = shown.pieces.length
    ? "Type a message below. Each reply shows any passage that it rests on."
    : `Give the model ${state.model.is_persona_model ? "a persona" : "a document"} first. Without one, it makes things up.`;
  if (!state.pending) highlight(state.turns.at(-1)?.reply.evidence.flatMap(usedOf) ?? []);
  scrollToLast();
}

// To the last message, or past it if there is no room for both that and the reply with its notes.
function scrollToLast() {
  const log = $("log"), turn = log.lastElementChild, text = [...turn?.querySelectorAll(".text, .note") ?? []].at(-1);
  const toShowReply = text ? Math.min(text.parentElement.offsetTop, text.offsetTop + text.offsetHeight + 4 - log.clientHeight) : 0;
  log.scrollTop = Math.max(turn?.offsetTop ?? 0, toShowReply);
}

function turnView(turn) {
  const { text, reply } = turn, view = element("div", "", element("p", "turn user", text));
  if (!reply) return view;
  const onShow = (item) => {
    if (!highlight(usedOf(item))) return complain("That passage is no longer in the documents.");
    $("error").hidden = true;
    showView("knowledge");
    highlight(usedOf(item)); // Again, as a hidden list cannot scroll.
  };
  // The same message after the same history finds the same passage.
  const onRewrite = (sketch) => busy("Writing…", () => answer({ text, keywords: "", sketch, pin: turn.pin, before: reply.text }));
  view.append(replyView(turn, onShow, state.model.takes_sketches && reply.evidence.length ? onRewrite : null));
  return view;
}

// A narrow screen has room for one of the two.
function showView(name) {
  document.body.dataset.view = name;
  for (const each of ["chat", "knowledge"]) $(`show-${each}`).setAttribute("aria-pressed", each === name);
}

function goToMessage() {
  showView("chat");
  scrollToLast();
  $("message").focus();
}

function describe(model) {
  const isPersonaModel = model.is_persona_model;
  if (!state.model) $("strict").checked = recall("strict", model.strict !== false);
  state.model = model;
  settings.mostBytesOfJson = model.limits.max_request_bytes;
  $("model").textContent = NAMES[model.kind] ?? model.kind;
  $("limit").textContent = `Documents of up to ${asSize(model.limits.max_file_bytes)} each`;
  document.querySelectorAll(".noun").forEach((each) => { each.textContent = isPersonaModel ? "Knowledge" : "Documents"; });
  document.querySelectorAll("[data-kind]").forEach((each) => { each.hidden = each.dataset.kind !== model.kind; });
  $("message").placeholder = isPersonaModel ? "Say something" : "Ask about the documents";
  $("editor").hidden = isPersonaModel; // Such a model takes pasted text for its persona.
  $("keywords-field").hidden = !model.takes_keywords;
  $("sketch-field").hidden = !model.takes_sketches;
  $("strict").disabled = model.strict === true;
  $("strict").checked ||= model.strict === true;
}

async function start() {
  const left = recall("chat", null);
  keep("chat", null); // Or a copy of this tab would share the chat.
  await openChat(left);
  $("unlock").hidden = true;
  if (shown.pieces.length || state.turns.length || state.pending) goToMessage();
  else {
    const box = $(state.model.is_persona_model ? "persona" : "pasted");
    showView("knowledge");
    box.closest("details").open = true;
    box.focus();
  }
  if (!state.pending) return;
  setBusy("Writing…");
  await answer(state.pending);
}

const onSubmit = (form, handle) => form.addEventListener("submit", (event) => { event.preventDefault(); handle(); });
onSubmit($("ask"), () => busy("Writing…", send));
onSubmit($("unlock"), () => busy("Starting…", () => {
  if (/[^ -~]/.test($("key").value)) throw Object.assign(new Error("That key is wrong."), { status: 400 });
  keep("key", settings.key = $("key").value.trim());
  return start();
}).then(() => { $("unlock").hidden = Boolean(state.chat); }));
$("use").onclick = () => busy("Reading…", () =>
  useBox("pasted", { text: $("pasted").value }, (piece) => !piece.file && !isPersona(piece)));
$("use-persona").onclick = () => busy("Reading…", () => useBox("persona", { persona: $("persona").value }, isPersona));
$("file").onchange = async () => {
  await busy("Reading…", () => addFiles([...$("file").files]));
  $("file").value = ""; // Or the same file, once mended, could not be chosen again.
};
$("restart").onclick = () => busy("Starting…", async () => {
  await inChat(() => resume(state.chat, []));
  setTurns([]);
});
$("unpin").onclick = () => { pin(null); $("message").focus(); };
$("skip").onclick = goToMessage;
$("explain").onclick = () => $("help").showModal();
$("show-chat").onclick = () => { showView("chat"); scrollToLast(); };
$("show-knowledge").onclick = () => showView("knowledge");
$("steer").ontoggle = scrollToLast;
$("strict").onchange = () => keep("strict", $("strict").checked);
for (const box of BOXES) {
  $(box).value = recall(box, "");
  $(box).oninput = () => keep(box, $(box).value);
}
addEventListener("pagehide", () => {
  if (!state.chat) return;
  keep("chat", state.chat);
  closeChat(state.chat, SECONDS_TO_COME_BACK);
});
addEventListener("pageshow", (event) => { if (event.persisted) keep("chat", null); });

busy("Starting…", start);
