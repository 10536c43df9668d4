import { $, element } from "./dom.js";
import { highlight, pin, showPieces, shown } from "./knowledge.js";
import { asStorable, bytesOf, keep, recall } from "./memory.js";
import { replyView } from "./reply.js";
import { call, checkSize, closeChat, settings } from "./server.js";

const KINDS = {
  conddl: { name: "ConDDL", noun: "document", ask: "Ask about the document", paste: "Plain text or Markdown" },
  dcdial: { name: "DcDial", noun: "persona", ask: "Say something", paste: "I am a baker.\nI have two dogs." },
};
const TURNS_TO_RESUME = 40;

// `given` is the visitor's own text or file. A turn is stale once the document has been replaced.
const state = { chat: null, model: null, isBusy: false, given: recall("given", null), turns: recall("turns", []) };
const kind = () => KINDS[state.model.kind] ?? { ...KINDS.conddl, name: state.model.kind };

// One request at a time, so that a reply's evidence always refers to the document on show.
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
  for (const id of ["send", "use", "restart"]) $(id).setAttribute("aria-disabled", state.isBusy);
}

function complain(message) {
  $("error").textContent = message;
  $("error").hidden = false;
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
  const pinned = shown.pin;
  await openChat();
  pin(pinned < shown.pieces.length ? pinned : null);
  return request();
}

async function openChat() {
  if (!state.model) describe(await call("GET", "model"));
  if (state.chat) await closeChat(state.chat);
  state.chat = null;
  const opened = await call("POST", "chats", {});
  try {
    const listed = state.given ? await give(opened.id, state.given) : opened;
    await resume(opened.id, state.turns);
    state.chat = opened.id;
    showPieces(listed);
    showTurns();
  } finally {
    if (!state.chat) closeChat(opened.id);
  }
}

function resume(chat, turns) {
  const pairs = turns.slice(-TURNS_TO_RESUME).map(({ text, reply }) => [{ text }, { text: reply.text, by_bot: true }]);
  return call("PUT", `chats/${chat}/history`, { turns: pairs.flat() });
}

async function give(chat, { text, name, base64 }) {
  const watch = setInterval(async () => {
    const { indexing } = await call("GET", `chats/${chat}`).catch(() => ({}));
    $("progress").hidden = !(indexing && state.isBusy);
    $("progress").value = indexing ?? 0;
  }, 500);
  try {
    if (name === undefined) return await call("PUT", `chats/${chat}/knowledge`, { knowledge: text });
    return await call("PUT", `chats/${chat}/file?name=${encodeURIComponent(name)}`, bytesOf(base64));
  } finally {
    clearInterval(watch);
    $("progress").hidden = true;
  }
}

async function replaceKnowledge(given) {
  if (!state.chat) state.given = null; // Or one that the server now refuses could never be replaced.
  const listed = await inChat(() => give(state.chat, given));
  state.given = given;
  if (!keep("given", given)) listed.notes.push("This browser has no room to keep it through a reload.");
  showPieces(listed);
  setTurns(state.turns.map((turn) => ({ ...turn, isStale: true })));
  showView("chat");
  $("message").focus();
}

function ask(text, steering) {
  // A tick sends null, for the server's own checks, unless it makes none.
  const strict = $("strict").checked && (state.model.strict === false || null);
  return call("POST", `chats/${state.chat}/replies`, { text, strict, ...steering });
}

async function send() {
  const text = $("message").value;
  if (!text.trim()) throw new Error("Type a message first.");
  const steering = { keywords: $("keywords").value.split(","), sketch: $("sketch").value, pin: shown.pin };
  const reply = await inChat(() => ask(text, steering));
  if ($("message").value === text) $("message").value = "";
  $("keywords").value = $("sketch").value = "";
  pin(null);
  setTurns([...state.turns, { text, reply, sketch: steering.sketch }]);
}

// Takes the last reply back, and has it written again from the same evidence.
async function rewrite(sketch) {
  const earlier = state.turns.slice(0, -1);
  const last = state.turns.at(-1);
  try {
    const reply = await inChat(async () => {
      await resume(state.chat, earlier);
      return ask(last.text, { sketch, pin: last.reply.evidence[0].index });
    });
    setTurns([...earlier, { text: last.text, reply, sketch, before: last.reply.text }]);
    $("log").querySelector(".sketch input")?.focus();
  } catch (error) {
    await resume(state.chat, state.turns).catch(() => {});
    throw error;
  }
}

function setTurns(turns) {
  state.turns = turns;
  keep("turns", turns);
  showTurns();
}

// Only what has changed is drawn again, or a screen reader would read out the whole chat.
const views = new WeakMap();
function showTurns() {
  const last = state.turns.at(-1);
  const wanted = state.turns.map((turn) => views.get(turn) ?? views.set(turn, turnView(turn)).get(turn));
  [...$("log").children].filter((view) => !wanted.includes(view)).forEach((view) => view.remove());
  for (const view of wanted.slice(0, -1)) {
    view.querySelector(".sketch")?.remove();
    view.querySelector(".working")?.removeAttribute("open");
  }
  $("log").append(...wanted.filter((view) => !view.isConnected));
  $("welcome").hidden = Boolean(last);
  $("welcome").textContent = shown.pieces.length
    ? `${kind().ask} below. Each reply shows the part of the ${kind().noun} that it rests on.`
    : `Paste or upload a ${kind().noun} first. Without one, the model makes things up.`;
  highlight(last && !last.isStale ? last.reply.evidence : []);
  scrollToLast();
}

function scrollToLast() {
  $("log").scrollTop = $("log").lastElementChild?.offsetTop ?? 0;
}

function turnView(turn) {
  const show = (evidence) => {
    if (turn.isStale) return complain(`That passage is from an earlier ${kind().noun}.`);
    showView("knowledge");
    highlight(evidence);
  };
  const canRewrite = state.model.takes_sketches && turn.reply.evidence.length && !turn.isStale;
  const onRewrite = canRewrite ? (sketch) => busy("Writing…", () => rewrite(sketch)) : null;
  return element("div", "", element("p", "turn user", turn.text), replyView(turn, kind().noun, show, onRewrite));
}

// A narrow screen has room for one of the two.
function showView(name) {
  document.body.dataset.view = name;
  for (const each of ["chat", "knowledge"]) $(`show-${each}`).setAttribute("aria-pressed", each === name);
}

function describe(model) {
  state.model = model;
  settings.mostBytes = model.limits.max_request_bytes;
  const { name, noun, ask: prompt, paste } = kind();
  $("model").textContent = name;
  document.querySelectorAll(".noun").forEach((each) => { each.textContent = noun[0].toUpperCase() + noun.slice(1); });
  document.querySelectorAll("[data-kind]").forEach((each) => { each.hidden = each.dataset.kind !== model.kind; });
  $("pasted").setAttribute("aria-label", `Text of your ${noun}`);
  $("pasted").placeholder = paste;
  $("pasted").value ||= state.given?.text ?? "";
  $("message").placeholder = prompt;
  $("keywords-field").hidden = !model.takes_keywords;
  $("sketch-field").hidden = !model.takes_sketches;
  $("strict").checked = model.strict !== false;
  $("strict").disabled = model.strict === true;
}

async function start() {
  await openChat();
  $("unlock").hidden = true;
  const isEmpty = !shown.pieces.length && !state.turns.length;
  showView(isEmpty ? "knowledge" : "chat");
  $(isEmpty ? "pasted" : "message").focus();
}

const onSubmit = (form, handle) => form.addEventListener("submit", (event) => { event.preventDefault(); handle(); });
onSubmit($("ask"), () => busy("Writing…", send));
onSubmit($("unlock"), () => busy("Starting…", () => {
  if (/[^ -~]/.test($("key").value)) throw Object.assign(new Error("That key is wrong."), { status: 400 });
  keep("key", settings.key = $("key").value.trim());
  return start();
}).then(() => { $("unlock").hidden = Boolean(state.chat); }));
$("use").onclick = () => busy("Reading…", () => {
  if (!$("pasted").value.trim()) throw new Error("The box is empty. Paste some text, or choose a file.");
  return replaceKnowledge({ text: $("pasted").value });
});
$("file").onchange = async () => {
  const [file] = $("file").files;
  if (file) {
    await busy("Reading…", async () => {
      checkSize(file.size);
      await replaceKnowledge(await asStorable(file));
    });
  }
  $("file").value = ""; // Or the same file, once mended, could not be chosen again.
};
$("restart").onclick = () => busy("Starting…", async () => {
  await inChat(() => resume(state.chat, []));
  setTurns([]);
});
$("unpin").onclick = () => { pin(null); $("message").focus(); };
$("skip").onclick = () => { showView("chat"); $("message").focus(); };
$("explain").onclick = () => $("help").showModal();
$("show-chat").onclick = () => { showView("chat"); scrollToLast(); };
$("show-knowledge").onclick = () => showView("knowledge");
addEventListener("pagehide", () => { if (state.chat) closeChat(state.chat); });

busy("Starting…", start);
