// Small helpers for SVG and numbers. Users' text only ever goes in as text.

const COLOURS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#9467bd", "#17becf", "#8c564b", "#e377c2", "#bcbd22", "#393b79"];

export const colourOf = (id) => COLOURS[id % COLOURS.length];

export function add(parent, tag, attributes, text) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (text !== undefined) element.textContent = text;
  return parent.appendChild(element);
}

// A null breaks the line. Each piece starts with a dot, so that a lone point shows.
export function pathThrough(points) {
  const piece = (point, place) => (points[place - 1] ? `L${point}` : `M${point}h0`);
  return points.map((point, place) => (point ? piece(point, place) : "")).join("");
}

export function number(value, digits = 4) {
  if (Math.abs(value) >= 10 ** digits && Math.abs(value) < 1e15) return Math.round(value).toLocaleString("en");
  return String(Number(value.toPrecision(digits)));
}

export const moment = (milliseconds) =>
  new Date(milliseconds).toISOString().slice(0, 19).replace("T", " ").replace(/:00$/, "");

// Round values between low and high.
export function ticks(low, high, about) {
  const power = 10 ** Math.floor(Math.log10((high - low) / about));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (power * factor) <= about);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 || 0 }, (_, place) => (first + place) * step);
}

// The least and the greatest, moved apart by a share of the way between them, and never the same.
export function padded(values, share) {
  const [low, high] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const margin = share * (high - low) || 0.001 * Math.abs(low) || 0.01;
  return [low - margin, high + margin];
}
