// Calls the JSON API.

import { recall } from "./memory.js";

export const settings = { key: recall("key", ""), mostBytesOfJson: Infinity };

const headers = () => (settings.key ? { Authorization: `Bearer ${settings.key}` } : {});

export const asSize = (bytes) => (bytes % 1e6 ? `${bytes.toLocaleString("en")} bytes` : `${bytes / 1e6} MB`);

export async function call(method, path, body) {
  const content = body instanceof Blob ? body : body && new Blob([JSON.stringify(body)], { type: "application/json" });
  // A browser may hide the refusal of a request that it is still sending.
  if (content !== body && content.size > settings.mostBytesOfJson) {
    throw Object.assign(new Error(`That text is over ${asSize(settings.mostBytesOfJson)}. Send less.`), { status: 413 });
  }
  const response = await fetch(`api/v1/${path}`, { method, body: content, headers: headers() }).catch(explainSilence);
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  const message = answer.detail ?? `The request was refused, with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export function closeChat(chat, afterSeconds = 0) {
  const options = { method: "DELETE", keepalive: true, headers: headers() };
  return fetch(`api/v1/chats/${chat}?after=${afterSeconds}`, options).catch(() => {});
}

async function explainSilence() {
  const isUp = await fetch("health").then((response) => response.ok, () => false);
  if (isUp) throw new Error("The request was cut off on its way, though the server is running. Try again.");
  throw new Error("The server cannot be reached. Check your connection, and that kgdg serve is running.");
}
