// Where the centers, strays and hot spots are.

import { add, colourOf, number, pathThrough, ticks } from "./draw.js";
import { Projection } from "./projection.js";

const METRES_A_DEGREE = 111195;
const TILE_PIXELS = 256,
  MOST_ZOOM = 18;
const MOST_LABELS = 40;
const LEAST_SPOT_PIXELS = 16;

// `scene` has results, spots, the names of the axes `across` and `up`, the server's `setup`, and `coastOf(view)`.
export function drawMap(svg, scene) {
  svg.replaceChildren();
  const { results, spots, across, up, setup } = scene;
  const last = results.at(-1) ?? { centers: [], strays: [] };
  const isMap = Boolean(setup.axes) && up === setup.axes[0] && across === setup.axes[1];
  // A single feature is drawn against the share.
  const placeOf = (entry) => [entry.position[across], up === undefined ? (entry.share ?? 0) : entry.position[up]];

  function boxOf(entry, scale) {
    const [x, y] = placeOf(entry);
    if (setup.metres) {
      const [alongMeridian, latitude] = [entry.radius / METRES_A_DEGREE, entry.position[setup.axes[0]]];
      const halves = [Math.min(alongMeridian / Math.cos((latitude * Math.PI) / 180), 180), alongMeridian];
      return [x, y, ...(isMap ? halves : [0, 0])];
    }
    const half = (name) =>
      name === undefined || setup.transformed.includes(name) ? 0 : entry.radius * (scale?.[name] ?? 1);
    return [x, y, half(across), half(up)];
  }

  const boxes = [...last.centers.map((center) => boxOf(center, last.scale)), ...spots.map((spot) => boxOf(spot))];
  if (!boxes.length) return;
  const { width, height } = svg.getBoundingClientRect();
  const projection = new Projection(boxes, width, height, isMap);
  const pixel = (entry) => projection.pixel(...placeOf(entry));

  function ring(box, attributes, least) {
    const [cx, cy] = projection.pixel(box[0], box[1]);
    const rx = (box[2] * width) / (projection.right - projection.left);
    const ry = (projection.pixel(box[0], box[1] - box[3])[1] - projection.pixel(box[0], box[1] + box[3])[1]) / 2;
    return add(svg, "ellipse", { cx, cy, rx: Math.max(rx, least), ry: Math.max(ry, least), ...attributes });
  }

  drawGround(svg, projection, scene);
  for (const center of last.centers) {
    const colour = colourOf(center.id);
    ring(boxOf(center, last.scale), { class: "reach", fill: colour, stroke: colour }, 0);
    const steps = results
      .map((result) => result.centers.find(({ id }) => id === center.id))
      .map((own) => own && pixel(own));
    // A step across the map's edge would streak across all of it.
    const path = steps.map((step, place) =>
      isMap && Math.abs(step?.[0] - steps[place - 1]?.[0]) > width / 2 ? null : step,
    );
    add(svg, "path", { class: "path", stroke: colour, d: pathThrough(path) });
  }
  last.centers.forEach((center, rank) => {
    const [[cx, cy], r] = [pixel(center), 4 + 16 * Math.sqrt(center.share)];
    const dot = add(svg, "circle", { class: "center", cx, cy, r, fill: colourOf(center.id) });
    add(dot, "title", {}, `center ${center.id}: ${(100 * center.share).toFixed(1)}%`);
    if (rank < MOST_LABELS) add(svg, "text", { class: "label", x: cx + r + 2, y: cy - r / 2 }, center.id);
  });
  for (const spot of spots) {
    add(
      ring(boxOf(spot), { class: "spot" }, LEAST_SPOT_PIXELS),
      "title",
      {},
      `hot spot ${spot.id}: ${number(spot.count)} against ${number(spot.expected, 3)}`,
    );
  }
  for (const stray of last.strays) {
    const [x, y] = pixel(stray).map((value, axis) => Math.min(Math.max(value, 8), [width, height][axis] - 8));
    add(
      add(svg, "path", { class: "stray", d: `M${x - 5},${y - 5}l10,10m0,-10l-10,10` }),
      "title",
      {},
      `${stray.count} strays`,
    );
  }
}

function drawGround(svg, projection, { across, up, setup, coastOf }) {
  const { width, height, isMap, view } = projection;
  if (isMap && setup.tiles) return drawTiles(svg, projection, setup.tiles);
  for (const tick of ticks(view.west, view.east, 8)) {
    const [x] = projection.unwrapped(tick, 0);
    add(svg, "line", { class: "grid", x1: x, x2: x, y1: 0, y2: height });
    add(svg, "text", { x: x + 3, y: height - 5 }, number(isMap ? ((((tick + 180) % 360) + 360) % 360) - 180 : tick, 7));
  }
  for (const tick of ticks(view.south, view.north, 7)) {
    const [, y] = projection.unwrapped(0, tick);
    add(svg, "line", { class: "grid", x1: 0, x2: width, y1: y, y2: y });
    add(svg, "text", { x: 4, y: y - 3 }, number(tick, 7));
  }
  if (isMap) {
    const lines = coastOf(view).map((line) =>
      pathThrough(line.map(([x, y]) => projection.unwrapped(x, y).map((own) => own.toFixed(1)))),
    );
    add(svg, "path", { class: "coast", d: lines.join("") });
  } else {
    add(svg, "text", { class: "label", x: width - 8, y: height - 20, "text-anchor": "end" }, across);
    add(svg, "text", { class: "label", x: 50, y: 18 }, up ?? "share");
  }
}

function drawTiles(svg, projection, template) {
  const { left, right, bottom, top, width } = projection;
  const zoom = Math.min(Math.max(Math.round(Math.log2((360 * width) / (right - left) / TILE_PIXELS)), 0), MOST_ZOOM);
  const [count, degrees] = [2 ** zoom, 360 / 2 ** zoom];
  const size = (degrees * width) / (right - left);
  for (let column = Math.floor((left + 180) / degrees); column * degrees - 180 < right; column++) {
    for (let row = Math.max(Math.floor((180 - top) / degrees), 0); row < count && 180 - row * degrees > bottom; row++) {
      const [x, y] = projection.flat(column * degrees - 180, 180 - row * degrees);
      const href = template
        .replace("{z}", zoom)
        .replace("{x}", ((column % count) + count) % count)
        .replace("{y}", row);
      add(svg, "image", { href, x, y, width: size, height: size });
    }
  }
}
