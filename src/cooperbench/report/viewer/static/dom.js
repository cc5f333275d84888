// Building and updating elements. Text only ever becomes a text node, so nothing that an agent
// wrote is markup.
"use strict";

// Characters that would hide or reorder the text around them are spelt out.
const CONTROLS = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const spelt = (text) =>
  String(text).replace(CONTROLS, (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));

// h("div.card.wide", {title: "…"}, child, [children], …). Null, false and "" are left out.
// The property `key` names an element, for `update` and for addresses.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    const { key, ...properties } = children.shift();
    if (key !== undefined) element.dataset.key = key;
    Object.assign(element, properties);
  }
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(spelt(child));
  }
  return element;
}

const byId = (id) => document.getElementById(id);
const byKey = (root, key) => root.querySelector(`[data-key="${CSS.escape(key)}"]`);

// Give `parent` this content, touching only what differs. What stays keeps its scroll, selection
// and focus, and folds stay as the reader left them.
function update(parent, ...content) {
  reconcile(parent, [...h("div", content).childNodes]);
}

function reconcile(parent, wanted) {
  const present = byName(parent.childNodes);
  const nodes = [];
  for (const [name, node] of byName(wanted)) {
    nodes.push(present.has(name) ? copyInto(present.get(name), node) : node);
    present.delete(name);
  }
  for (const node of present.values()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  return nodes;
}

// Nodes by their tag, their key or first class, and their rank among those that share these.
function byName(nodes) {
  const counts = new Map();
  return new Map([...nodes].map((node) => {
    const kind = `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ""}`;
    counts.set(kind, (counts.get(kind) ?? 0) + 1);
    return [`${kind} ${counts.get(kind)}`, node];
  }));
}

const READERS_ATTRIBUTES = new Set(["open", "style", "data-current"]);

function copyInto(node, fresh) {
  if (node === fresh) return node;
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return node;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS_ATTRIBUTES.has(name) || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (node.onclick !== fresh.onclick) node.onclick = fresh.onclick;
  if (fresh.buildBody) {
    node.buildBody = fresh.buildBody;
    if (isFilled(node)) fill(fresh);
  }
  reconcile(node, [...fresh.childNodes]);
  return node;
}

// A fold whose body is built when it is first opened.
function fold(key, summary, buildBody) {
  const element = h("details", { key, buildBody }, h("summary", summary));
  element.addEventListener("toggle", () => fill(element));
  return element;
}

const isFilled = (element) => element.children.length > 1;

function fill(element) {
  if (!isFilled(element)) element.append(h("div.body", element.buildBody()));
}

function unfold(element) {
  fill(element);
  element.open = true;
  return element;
}

// Make a change, and keep what is being read where it is on the screen: the selected element,
// else the first open one in view, else the first in view.
function holdingStill(candidates, change) {
  const visible = [...candidates].filter((each) => {
    const box = each.getBoundingClientRect();
    return box.bottom > 0 && box.top < innerHeight;
  });
  const anchor = visible.find((each) => each.contains(getSelection().anchorNode)) ??
    visible.find((each) => each.querySelector("details[open]")) ?? visible[0];
  const before = anchor?.getBoundingClientRect().top;
  change();
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - before);
}

// A tree from markdown.py: a string, or [tag, attributes, ...children].
function markdown(node) {
  if (typeof node === "string") return node;
  const [tag, attributes, ...children] = node;
  return h(tag, attributes, children.map(markdown));
}

const badge = (word, text = word) => word && h("span.badge." + word, text);
const seatColour = (episode, id) => `.seat${Math.max(0, [...episode.seats, ...episode.helpers].findIndex((seat) => seat.id === id)) % 6}`;
const dotted = (...facts) => facts.flat().filter(Boolean).join(" · ");
const dollars = (cost, digits = 2) => (cost === null ? "unknown" : "$" + cost.toFixed(digits));
const thousands = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${thousands(count)} ${noun}${count === 1 ? "" : "s"}`;
const clock = (seconds) =>
  `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
const CRITERIA = { own_tests: "own tests", merge: "merge", merged_tests: "merged tests" };
