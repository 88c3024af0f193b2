// Text only ever enters a page as text: nothing here or elsewhere assigns markup.

export const byId = (id) => document.getElementById(id);
export const all = (selector) => [...document.querySelectorAll(selector)];
export const words = (name) => name.replaceAll("_", " ");

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Sets an element's text. An element with nothing to say is hidden. */
export function say(id, text) {
  const node = byId(id);
  const wanted = String(text ?? "");
  if (node.textContent !== wanted) node.textContent = wanted;
  if (node.hidden !== !wanted) node.hidden = !wanted;
}

/** Calls `draw` only when its argument differs from the time before. */
export function onChange(draw) {
  let shown;
  return (value) => {
    const key = JSON.stringify(value ?? null);
    if (key !== shown) draw(value);
    shown = key;
  };
}
