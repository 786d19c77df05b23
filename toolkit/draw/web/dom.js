// The scripts share one scope, in the order that page.py lists them.
// Text from a model only ever becomes a text node.
"use strict";

const byId = (id) => document.getElementById(id);

/** An attribute such as onclick takes a function. Content that is false or absent is left out. */
function build(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const part of content.flat(Infinity)) if (part) element.append(part);
  return element;
}

function html(tag, attributes, ...content) {
  return build(document.createElement(tag), attributes, content);
}

function svg(tag, attributes, ...content) {
  return build(document.createElementNS(byId("canvas").namespaceURI, tag), attributes, content);
}

function fill(element, ...content) {
  element.replaceChildren();
  build(element, {}, content);
}

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, size, weight = 400) {
  ruler.font = `${weight} ${size}px system-ui, sans-serif`;
  return ruler.measureText(text).width;
}

/** Exporters' names differ most at their ends. */
function shortened(text, longest) {
  const head = Math.floor(longest / 3);
  return text.length <= longest ? text : `${text.slice(0, head)}…${text.slice(head + 1 - longest)}`;
}

const grouped = (count) => count.toLocaleString("en-US");
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 })
  .format;
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

/** A NaN or an infinity arrives as text. */
function figure(value) {
  if (typeof value !== "number" || value === 0) return String(value);
  const isPlain = Math.abs(value) >= 1e-3 && Math.abs(value) < 1e5;
  return isPlain
    ? String(Number(value.toPrecision(4)))
    : Number(value.toPrecision(3)).toExponential();
}
