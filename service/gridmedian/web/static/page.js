// Asks the API every second or so, and draws the answer when it has changed.

import { drawChart } from "./chart.js";
import { add, colourOf, moment, number } from "./draw.js";
import { drawMap } from "./map.js";

const PAUSE_MILLISECONDS = 1000;
const MOST_KEYS = 200,
  MOST_COLUMNS = 4,
  MOST_SPOT_ROWS = 20;

const byId = (id) => document.getElementById(id);
const state = {
  key: new URLSearchParams(location.search).get("key"),
  results: [],
  spots: [],
  features: [],
  setup: null,
};
const coast = { view: null, lines: [] };
let [lastSeen, turn] = ["", 0];

async function ask(path, parameters) {
  const response = await fetch(`v1/${path}?${new URLSearchParams(parameters)}`);
  if (response.status === 404) return null;
  if (!response.ok) throw new Error((await response.json()).detail);
  return response.json();
}

function offer(select, values, chosen) {
  if (JSON.stringify([...select.options].map(({ value }) => value)) !== JSON.stringify(values)) {
    select.replaceChildren(...values.map((value) => new Option(value, value)));
  }
  select.value = chosen;
}

async function refresh() {
  const ownTurn = ++turn;
  const listed = await ask("keys", { prefix: byId("search").value, limit: MOST_KEYS });
  const keys = listed.keys.filter((key) => key !== null);
  state.key ??= keys[0] ?? null;
  const chosen = { key: state.key ?? "" };
  const [newest, { hotspots }] = await Promise.all([ask("centers", chosen), ask("hotspots", chosen)]);
  const seen = JSON.stringify([state.key, newest, hotspots]);
  const results = seen === lastSeen ? state.results : ((await ask("history", chosen))?.results ?? []);
  const features = Object.keys(results.at(-1)?.scale ?? hotspots[0]?.position ?? {});
  const hasNewFeatures = features.length > 0 && String(features) !== String(state.features);
  const setup = hasNewFeatures
    ? await ask(
        "map",
        features.map((name) => ["feature", name]),
      )
    : state.setup;
  if (ownTurn !== turn) return; // Another key was chosen meanwhile.

  offer(byId("key"), state.key === null ? [] : [...new Set([state.key, ...keys])].sort(), state.key);
  byId("key-choice").hidden = state.key === null;
  byId("search").hidden &&= listed.keys.length < MOST_KEYS;
  if (hasNewFeatures) {
    Object.assign(state, { features, setup });
    offer(byId("across"), features, setup.axes?.[1] ?? features[0]);
    offer(byId("up"), features.length > 1 ? features : [], setup.axes?.[0] ?? features[1]);
    byId("axis-choice").hidden = features.length < 3;
    byId("credit").textContent = setup.tiles ? setup.credit : "";
  }
  if (seen !== lastSeen) {
    [lastSeen, state.results, state.spots] = [seen, results, hotspots];
    draw();
  }
}

// The lines at hand. If they do not cover the view, or are too coarse for it, others are fetched.
function coastOf(view) {
  const [known, width] = [coast.view, view.east - view.west];
  const covers =
    known &&
    known.west <= view.west &&
    known.east >= view.east &&
    known.south <= view.south &&
    known.north >= view.north;
  if (!covers || known.east - known.west > 4 * width) {
    const [across, up] = [Math.min(width / 4, Math.max(180 - width / 2, 0)), (view.north - view.south) / 4];
    const wider = {
      west: view.west - across,
      south: view.south - up,
      east: view.east + across,
      north: view.north + up,
    };
    coast.view = wider;
    ask("coast", wider).then((lines) => coast.view === wider && Object.assign(coast, { lines }) && draw(), showFault);
  }
  return coast.lines;
}

function ratioOf(result) {
  const lower = result.optimum_lower_sampled ?? result.optimum_lower;
  return lower > 0 ? result.cost_upper / lower : null;
}

const distance = (value) =>
  !state.setup.metres ? number(value, 3) : value < 1e4 ? `${number(value, 3)} m` : `${number(value / 1000, 3)} km`;

function summary(last) {
  if (!last) return state.spots.length ? "" : "No result yet.";
  const [start, end] = [last.window_start, last.window_end];
  const span =
    last.window_unit === "tuples"
      ? `Tuples ${number(start)} to ${number(start + last.count)}`
      : `${moment(start)} to ${moment(end)} UTC`;
  const heading = `${span}${last.final ? "" : " (not final)"}: ${last.count.toLocaleString("en")} tuples`;
  if (!last.centers.length) return `${heading}.`;
  // Rounded up, so that the claim stays true.
  const proof = ratioOf(last) === null ? "" : `, at most ${Math.ceil(100 * ratioOf(last)) / 100}× the best possible`;
  return `${heading}, cost ${distance(last.cost)}${proof}.`;
}

function fill(table, headings, rows) {
  table.replaceChildren();
  for (const [place, cells] of (rows.length ? [headings, ...rows] : []).entries()) {
    const row = table.insertRow();
    for (const text of cells) add(row, place ? "td" : "th", {}, text);
  }
}

function draw() {
  const { results, spots, setup } = state;
  const [last, shown] = [results.at(-1), state.features.slice(0, MOST_COLUMNS)];
  const position = (entry) => shown.map((name) => number(entry.position[name], 6));
  byId("summary").textContent = summary(last);
  if (!setup) return;
  const [centers, strays, solved] = [
    last?.centers ?? [],
    last?.strays ?? [],
    results.filter((result) => result.centers.length),
  ];
  const share = (entry) => `${(100 * entry.share).toFixed(1)}%`;
  fill(
    byId("centers"),
    ["center", ...shown, "share", "radius"],
    [
      ...centers.map((center) => [`● ${center.id}`, ...position(center), share(center), distance(center.radius)]),
      ...strays.map((stray) => [`× ${stray.count} strays`, ...position(stray), share(stray), ""]),
    ],
  );
  centers.forEach((center, place) => (byId("centers").rows[place + 1].cells[0].style.color = colourOf(center.id)));
  const spotRow = (spot) => [spot.id, ...position(spot), number(spot.count), number(spot.expected, 3)];
  fill(byId("spots"), ["hot spot", ...shown, "count", "expected"], spots.slice(0, MOST_SPOT_ROWS).map(spotRow));
  drawChart(byId("costs"), solved, { cost: (result) => result.cost, holdout: (result) => result.holdout_cost }, "");
  drawChart(byId("ratios"), solved, { ratio: ratioOf }, "These results have no proof.");
  drawMap(byId("map"), {
    results,
    spots,
    setup,
    coastOf,
    across: byId("across").value,
    up: byId("up").value || undefined,
  });
}

function showFault(error) {
  Object.assign(byId("status"), { className: "fault", textContent: `Not up to date: ${error.message}` });
}

const update = () =>
  refresh().then(() => Object.assign(byId("status"), { className: "", textContent: "Live" }), showFault);

byId("key").onchange = () => {
  state.key = byId("key").value;
  history.replaceState(null, "", `?${new URLSearchParams({ key: state.key })}`);
  update();
};
byId("search").oninput = update;
byId("across").onchange = byId("up").onchange = window.onresize = draw;
for (;;) {
  await update();
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MILLISECONDS));
}
