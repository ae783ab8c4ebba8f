"use strict";
// Building elements. Text from a run only ever becomes a text node or an attribute's value.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== undefined) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== undefined && child !== null && child !== false) node.append(child);
  }
  return node;
}

const element = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

const drawing = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function show(id, ...children) {
  const node = document.getElementById(id);
  node.replaceChildren();
  fill(node, {}, children);
}

const folded = (title, open, ...children) =>
  element("details", { open: open ? "" : undefined }, element("summary", {}, title), children);

function chooser(label, options, chosen, onChoice) {
  const items = options.map(([value, text]) =>
    element("option", { value, selected: value === chosen ? "" : undefined }, text));
  return element("select", { "aria-label": label, onchange: (e) => onChoice(e.target.value) }, items);
}

// An id, which may wrap after its commas.
const breakable = (id) => id.split(/(?<=,)/).map((part) => [part, element("wbr", {})]);

// As ids spell values.
function valueText(value) {
  if (typeof value === "boolean") return value ? "on" : "off";
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

function pairsTable(object, prefix = "") {
  const rows = (source, start) => Object.entries(source).flatMap(([key, value]) =>
    value && typeof value === "object" && !Array.isArray(value)
      ? rows(value, `${start}${key}.`)
      : [element("tr", {}, element("th", {}, start + key), element("td", {}, valueText(value)))]);
  return element("table", { class: "mono" }, rows(object, prefix));
}

// Stored numbers may be "nan", "inf" or "-inf"; null is no value.
function toNumber(stored) {
  if (stored === null || stored === undefined) return null;
  if (typeof stored === "number") return stored;
  return stored === "inf" ? Infinity : stored === "-inf" ? -Infinity : NaN;
}

function numberText(number) {
  if (number === 0 || !Number.isFinite(number)) return String(number);
  const size = Math.abs(number);
  return size < 1e-3 || size >= 1e5 ? number.toExponential(1) : String(+number.toPrecision(4));
}

