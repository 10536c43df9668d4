// The visitor's changes to the server's knowledge, kept so that a new chat can be given them again.
// Each is a {text}, a {persona}, a file's {name, blob, base64}, or a {name, isRemoved}.

import { $ } from "./dom.js";
import { keep, recall } from "./memory.js";
import { call } from "./server.js";

// A tab can store about 5 million characters, and the turns need some.
const MOST_BYTES_STORED = 2_000_000;

const changes = new Map(recall("changes", []));

export async function change(chat, given) {
  const listed = await send(chat, given);
  const stored = [...changes.values()].reduce((sum, each) => sum + (each.base64?.length ?? 0) * 0.75, 0);
  if (given.blob && stored + given.blob.size <= MOST_BYTES_STORED) given.base64 = await asBase64(given.blob);
  const slot = "name" in given ? `file ${listed.added ?? given.name}` : Object.keys(given)[0];
  changes.delete(slot); // So that the order is the server's.
  changes.set(slot, given);
  if (!store()) listed.notes.push("This tab has no room for a copy. If the server closes the chat, give your documents again.");
  return listed;
}

// `listed` is what the new chat has so far. What can no longer be given is named, and let go.
export async function changeAgain(chat, listed) {
  const notes = [];
  for (const [slot, given] of changes) {
    try {
      listed = await send(chat, given);
    } catch (error) {
      if (![400, 413].includes(error.status)) throw error;
      if (!given.isRemoved) notes.push(error.message);
      changes.delete(slot);
    }
  }
  store();
  return { ...listed, notes: [...notes, ...listed.notes] };
}

function store() {
  return keep("changes", [...changes].map(([slot, { blob, ...rest }]) => [slot, rest]));
}

async function send(chat, { text, persona, name, blob, base64, isRemoved }) {
  const watch = setInterval(async () => {
    const { indexing } = await call("GET", `chats/${chat}`).catch(() => ({}));
    $("progress").hidden = !(indexing && $("status").textContent);
    $("progress").value = indexing ?? 0;
  }, 500);
  try {
    if (text !== undefined) return await call("PUT", `chats/${chat}/knowledge`, { knowledge: text, keep_files: true });
    if (persona !== undefined) return await call("PUT", `chats/${chat}/persona`, { persona });
    const path = `chats/${chat}/files?name=${encodeURIComponent(name)}`;
    if (isRemoved) return await call("DELETE", path);
    if (blob || base64) return await call("POST", path, blob ?? asBlob(base64));
    throw Object.assign(new Error(`${name} was too large for this tab to keep. Add it again.`), { status: 400 });
  } finally {
    clearInterval(watch);
    $("progress").hidden = true;
  }
}

async function asBase64(blob) {
  return btoa(Array.from(new Uint8Array(await blob.arrayBuffer()), (byte) => String.fromCharCode(byte)).join(""));
}

const asBlob = (base64) => new Blob([Uint8Array.from(atob(base64), (c) => c.charCodeAt(0))]);
