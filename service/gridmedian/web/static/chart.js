// Some of the results' numbers over time.

import { add, moment, number, padded, pathThrough, ticks } from "./draw.js";

const LEFT = 64,
  BOTTOM = 20,
  EDGE = 8;

// `series` maps each line's class to a function of a result, which may give null.
export function drawChart(svg, results, series, emptyText) {
  svg.replaceChildren();
  const { width, height } = svg.getBoundingClientRect();
  const values = Object.values(series)
    .flatMap((valueOf) => results.map(valueOf))
    .filter((value) => value !== null);
  if (!values.length) return add(svg, "text", { x: LEFT, y: height / 2 }, results.length ? emptyText : "");
  const [low, high] = padded(values, 0.1);
  const [first, last] = [results[0], results.at(-1)];
  const x = (result) =>
    LEFT + ((width - LEFT - EDGE) * (result.window_end - first.window_end)) / (last.window_end - first.window_end || 1);
  const y = (value) => height - BOTTOM - ((height - BOTTOM - EDGE) * (value - low)) / (high - low);
  for (const tick of ticks(low, high, 5)) {
    add(svg, "line", { class: "grid", x1: LEFT, x2: width - EDGE, y1: y(tick), y2: y(tick) });
    add(svg, "text", { x: LEFT - 6, y: y(tick) + 4, "text-anchor": "end" }, number(tick));
  }
  const end = (result) =>
    result.window_unit === "tuples" ? `tuple ${number(result.window_end)}` : moment(result.window_end);
  add(svg, "text", { x: LEFT, y: height - 4 }, end(first));
  if (last !== first) add(svg, "text", { x: width - EDGE, y: height - 4, "text-anchor": "end" }, end(last));
  for (const [name, valueOf] of Object.entries(series)) {
    const points = results.map((result) => (valueOf(result) === null ? null : [x(result), y(valueOf(result))]));
    add(svg, "path", { class: `line ${name}`, d: pathThrough(points) });
  }
}
