import { documentView, element, replyView } from "./views.js";

const $ = (id) => document.getElementById(id);
const state = { chat: null, pieces: [], pin: null, given: null, checked: null, mostBytes: Infinity };

async function call(method, path, body) {
  const isFile = body instanceof Blob;
  const content = isFile ? body : new Blob([JSON.stringify(body ?? {})], { type: "application/json" });
  if (content.size > state.mostBytes) {
    const most = state.mostBytes.toLocaleString("en");
    throw new Error(`That is over ${most} bytes. Send less, or raise --max-request-bytes.`);
  }
  const response = await fetch(`api/v1/${path}`, { method, body: method === "GET" ? null : content })
    .catch(() => { throw new Error("The server does not answer. Start it again with kgdg serve."); });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.detail ?? `The server failed (${response.status}). See its log.`);
  return answer;
}

// One request at a time, so that a reply's evidence always refers to the document on show.
async function busy(status, work) {
  const controls = ["send", "use", "file", "restart"].map($);
  $("error").hidden = true;
  $("status").textContent = status;
  controls.forEach((control) => { control.disabled = true; });
  try {
    await work();
  } catch (error) {
    $("error").textContent = error.message;
    $("error").hidden = false;
  }
  $("status").textContent = "";
  controls.forEach((control) => { control.disabled = false; });
}

const pieceButtons = () => [...$("pieces").querySelectorAll(".piece")];

function pin(index) {
  state.pin = index === state.pin ? null : index;
  pieceButtons().forEach((button, place) => button.setAttribute("aria-pressed", place === state.pin));
  $("pinned").hidden = state.pin === null;
  $("pinned").firstChild.textContent = `Pinned: ${state.pieces[state.pin]?.text}`;
}

function highlight(evidence) {
  const buttons = pieceButtons();
  const places = evidence.flatMap((item) => item.passage);
  buttons.forEach((button, place) => button.classList.toggle("evidence", places.includes(place)));
  buttons[places[0]]?.scrollIntoView({ block: "nearest" });
}

function showDocument({ pieces, notes }) {
  state.pieces = pieces;
  $("pieces").replaceChildren(documentView(pieces, pin));
  $("notes").replaceChildren(...notes.map((note) => element("li", "", note)));
  $("count").textContent = pieces.length ? `${pieces.length} pieces. Click one to pin it.` : "none yet";
  $("editor").open = !pieces.length;
  pin(null);
}

function closeChat() {
  if (state.chat) return fetch(`api/v1/chats/${state.chat}`, { method: "DELETE", keepalive: true }).catch(() => {});
}

async function openChat() {
  await closeChat();
  const opened = await call("POST", "chats", {});
  state.chat = opened.id;
  $("log").replaceChildren();
  showDocument(opened);
  if (state.given) await replaceDocument(...state.given);
}

async function replaceDocument(path, body) {
  showDocument(await call("PUT", `chats/${state.chat}/${path}`, body));
  state.given = [path, body];
}

async function send() {
  const text = $("message").value;
  const keywords = $("keywords").value.split(",");
  const body = { text, keywords, sketch: $("sketch").value, pin: state.pin, strict: $("strict").checked && state.checked };
  const reply = await call("POST", `chats/${state.chat}/replies`, body);
  const pieces = state.pieces;
  const show = (evidence) => highlight(pieces === state.pieces ? evidence : []);
  const edit = () => {
    $("sketch").value = reply.sketch;
    $("message").value ||= text;
    $("sketch").focus();
  };
  $("log").querySelectorAll(".working").forEach((earlier) => { earlier.open = false; });
  $("log").append(element("p", "turn user", text), replyView(reply, show, edit));
  $("log").scrollTop = $("log").scrollHeight;
  if ($("message").value === text) $("message").value = "";
  $("keywords").value = $("sketch").value = "";
  pin(null);
  show(reply.evidence);
}

$("ask").onsubmit = (event) => { event.preventDefault(); busy("Writing…", send); };
$("use").onclick = () => busy("Reading…", () => replaceDocument("knowledge", { knowledge: $("pasted").value }));
$("file").onchange = async () => {
  const [file] = $("file").files;
  if (file) await busy("Reading…", () => replaceDocument(`file?name=${encodeURIComponent(file.name)}`, file));
  $("file").value = ""; // Or the same file, once mended, could not be chosen again.
};
$("unpin").onclick = () => pin(null);
$("restart").onclick = () => busy("Starting…", openChat);
addEventListener("pagehide", (event) => { if (!event.persisted) closeChat(); });

busy("Starting…", async () => {
  const model = await call("GET", "model");
  state.mostBytes = model.limits.max_request_bytes;
  $("model").textContent = { conddl: "ConDDL", dcdial: "DcDial" }[model.kind];
  $("keywords").hidden = !model.takes_keywords;
  $("sketch").hidden = !model.takes_sketches;
  // A tick sends null, for the server's own checks, unless it makes none.
  state.checked = model.strict === false || null;
  $("strict").checked = model.strict !== false;
  $("strict").disabled = model.strict === true;
  await openChat();
});
