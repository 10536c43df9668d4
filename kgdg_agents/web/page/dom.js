// Text only ever enters the page as text nodes, so markup in it stays text.

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export const button = (className, onclick, ...children) =>
  Object.assign(element("button", className, ...children), { onclick });

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
