// Calls the JSON API.

import { recall } from "./memory.js";

export const settings = { key: recall("key", ""), mostBytes: Infinity };

const headers = () => (settings.key ? { Authorization: `Bearer ${settings.key}` } : {});

export function checkSize(bytes) {
  if (bytes <= settings.mostBytes) return;
  const most = settings.mostBytes.toLocaleString("en");
  throw new Error(`That is over ${most} bytes. Send less, or raise --max-request-bytes.`);
}

export async function call(method, path, body) {
  const content = body instanceof Blob ? body : body && new Blob([JSON.stringify(body)], { type: "application/json" });
  checkSize(content?.size ?? 0);
  const response = await fetch(`api/v1/${path}`, { method, body: content, headers: headers() }).catch(explainSilence);
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  const message = answer.detail ?? `The request was refused, with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export function closeChat(chat) {
  return fetch(`api/v1/chats/${chat}`, { method: "DELETE", keepalive: true, headers: headers() }).catch(() => {});
}

async function explainSilence() {
  const isUp = await fetch("health").then((response) => response.ok, () => false);
  if (isUp) throw new Error("The request was cut off on its way, though the server is running. Try again.");
  throw new Error("The server cannot be reached. Check your connection, and that kgdg serve is running.");
}
