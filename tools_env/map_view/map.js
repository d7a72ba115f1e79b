// The report's view for travel: a map of each episode.
// It knows no tool: it reads coordinates out of the text of calls and results.

const STYLE = new CSSStyleSheet();
STYLE.replaceSync(`
  .map { margin: 0; }
  .map svg { display: block; width: 100%; max-width: 400px; border-radius: 6px; background: var(--inset); }
  .map figcaption { margin-top: 4px; color: var(--muted); font-size: 12px; }
  .map text { paint-order: stroke; stroke: var(--inset); stroke-width: 3px; fill: var(--text); }
  .map .elsewhere { fill: var(--muted); opacity: 0.28; }
  .map .place { fill: var(--accent); stroke: var(--card); stroke-width: 1.5; }
  .map .position { fill: none; stroke: var(--good); stroke-width: 3; }
  .map .route { fill: none; stroke: var(--series); stroke-width: 2; stroke-dasharray: 6 4; }
  .map .scale { fill: none; stroke: var(--muted); }
`);
document.adoptedStyleSheets.push(STYLE);

const MAP = { width: 400, height: 240, margin: 36, leastMetres: 400, metresInDegree: 111_195 };
const PAIR = /(?<![\d.])(-?\d{1,2}\.\d{3,}) ?, ?(-?\d{1,3}\.\d{3,})/g;
const [LATITUDE, LONGITUDE] = ["lat(?:itude)?", "(?:lon|lng|longitude)"].map(
  (key) => new RegExp(`"${key}" *: *"?(-?[\\d.]+)`, "i"),
);

/** Each JSON object with a latitude and a longitude, and each "lat,lon", which the start of its line names. */
function placesIn(text) {
  const objects = (text.match(/\{[^{}]*\}/g) ?? []).map((object) => ({
    name: /"(?:name|title)" *: *"([^"]*)"/i.exec(object)?.[1] ?? "",
    lat: Number(LATITUDE.exec(object)?.[1]),
    lon: Number(LONGITUDE.exec(object)?.[1]),
  }));
  const pairs = text.split("\n").flatMap((line) => {
    const found = [...line.matchAll(PAIR)];
    const name = found.length === 1 ? /^[^|\t:({[]*/.exec(line.slice(0, found[0].index))[0].trim() : "";
    return found.map(([, lat, lon]) => ({ name, lat: Number(lat), lon: Number(lon) }));
  });
  return [...objects, ...pairs].filter(({ lat, lon }) => Math.abs(lat) <= 90 && Math.abs(lon) <= 180);
}

const textsOf = ({ turns }, role) => turns.filter((turn) => turn[0] === role).map((turn) => turn[1]);
const distinct = (places) => [...new Map(places.map((each) => [`${each.lat},${each.lon}`, each])).values()];

/** The places that a checker lets a call give either by name or by coordinates. */
function placesExpected({ row }) {
  const expected = [row.check?.calls].flat().flatMap((call) => Object.values(call?.arguments ?? {}));
  return expected.filter(Array.isArray).flatMap((spellings) => {
    const texts = spellings.map(String);
    const [place] = texts.flatMap(placesIn);
    return place
      ? texts.filter((text) => placesIn(text).length === 0).map((name) => ({ ...place, name }))
      : [];
  });
}

/** The places that the groups' results and checkers name. A name that stands for several leads to null. */
function gazetteer(groups) {
  const results = new Set(groups.flatMap(({ episodes }) => episodes.flatMap((each) => textsOf(each, "tool"))));
  const named = new Map();
  for (const place of [...results].flatMap(placesIn).concat(groups.flatMap(placesExpected))) {
    const key = place.name.toLowerCase();
    const former = named.has(key) ? named.get(key) : place;
    if (key) named.set(key, former?.lat === place.lat && former?.lon === place.lon ? place : null);
  }
  return named;
}

/** The places among a call's arguments, with any start first and any destination last. */
function stopsOf(call, find) {
  let given;
  try {
    given = Object.entries(JSON.parse(call));
  } catch {
    return placesIn(call); // It was cut short.
  }
  const rank = ([name]) => /^(to|end|dest)/i.test(name) - /^(from|start|orig)/i.test(name);
  const values = given.filter(([name]) => !/query|keyword/i.test(name)).sort((a, b) => rank(a) - rank(b));
  const locate = (value) =>
    (typeof value === "string" && find(value.trim().toLowerCase())) || placesIn(JSON.stringify(value))[0];
  const stops = values
    .flatMap(([, value]) => value)
    .map(locate)
    .filter(Boolean);
  return stops.length > 0 ? stops : placesIn(call);
}

/** Fits the places in the picture, at one scale both ways. */
function projection(places) {
  const east = ({ lon }) => ((lon - places[0].lon + 540) % 360) - 180;
  const span = (values) => [
    (Math.min(...values) + Math.max(...values)) / 2,
    Math.max(...values) - Math.min(...values),
  ];
  const [[lat, tall], [middle, wide]] = [span(places.map((place) => place.lat)), span(places.map(east))];
  const squeeze = Math.cos((lat * Math.PI) / 180);
  const least = MAP.leastMetres / MAP.metresInDegree;
  const zoom = Math.min(
    (MAP.width - 2 * MAP.margin) / Math.max(wide * squeeze, least),
    (MAP.height - 2 * MAP.margin) / Math.max(tall, least),
  );
  return {
    at: (place) => [
      MAP.width / 2 + (east(place) - middle) * squeeze * zoom,
      MAP.height / 2 - (place.lat - lat) * zoom,
    ],
    metresInPixel: MAP.metresInDegree / zoom,
  };
}

/** Each label points inwards, and one that would cover another is left to the tooltip. */
function drawLabels(places, at, svg) {
  const taken = [];
  return places.map((place) => {
    const [x, y] = at(place);
    const text = place.name.length > 28 ? `${place.name.slice(0, 27)}…` : place.name;
    const [width, leftwards] = [6 * text.length, x > MAP.width / 2];
    const left = leftwards ? x - 9 - width : x + 9;
    const covers = (box) =>
      Math.abs(box.y - y) < 12 && box.left < left + width && left < box.left + box.width;
    if (!text || taken.some(covers)) return null;
    taken.push({ left, width, y });
    return svg(
      "text",
      { x: leftwards ? x - 9 : x + 9, y: y + 4, "text-anchor": leftwards ? "end" : "start" },
      text,
    );
  });
}

function drawScale(metresInPixel, svg) {
  const power = 10 ** Math.floor(Math.log10(40 * metresInPixel));
  const metres = power * [1, 2, 5, 10].find((factor) => factor * power >= 40 * metresInPixel);
  return [
    svg("path", { class: "scale", d: `M10 ${MAP.height - 14} v4 h${metres / metresInPixel} v-4` }),
    svg("text", { x: 14, y: MAP.height - 15 }, metres < 1000 ? `${metres} m` : `${metres / 1000} km`),
  ];
}

const GAZETTEERS = new WeakMap();

/** The report's hook. The whole run's gazetteer places a name that this group's results do not. */
function episodePanel({ episode, row, groups, html, svg }) {
  if (!GAZETTEERS.has(groups)) GAZETTEERS.set(groups, gazetteer(groups));
  const known = GAZETTEERS.get(groups);
  const own = gazetteer(groups.filter((group) => group.row === row));
  const calls = [...new Set(textsOf(episode, "call"))].map((call) =>
    stopsOf(call, (name) => own.get(name) ?? known.get(name)),
  );
  const places = distinct([...calls.flat(), ...textsOf(episode, "tool").flatMap(placesIn)]);
  const [lat, lon] = String(row.position).split(",").map(parseFloat);
  const position = Number.isFinite(lat + lon) ? [{ name: "the user", lat, lon }] : [];
  if (places.length + position.length === 0) return null;

  const { at, metresInPixel } = projection([...position, ...places]);
  const inside = (place) => at(place).every((value, i) => value > 0 && value < [MAP.width, MAP.height][i]);
  const circle = (kind, r) => (place) =>
    svg(
      "circle",
      { class: kind, cx: at(place)[0], cy: at(place)[1], r },
      svg("title", {}, `${place.name} ${place.lat},${place.lon}`),
    );
  const routes = calls.filter((stops) => stops.length > 1);
  const picture = svg(
    "svg",
    { viewBox: `0 0 ${MAP.width} ${MAP.height}`, role: "img", "aria-label": "Places and routes" },
    distinct([...known.values()].filter((place) => place && inside(place))).map(circle("elsewhere", 2)),
    routes.map((stops) => svg("polyline", { class: "route s1", points: stops.map(at).join(" ") })),
    position.map(circle("position", 6)),
    places.map(circle("place", 5)),
    drawLabels([...places, ...position], at, svg),
    drawScale(metresInPixel, svg),
  );
  const caption =
    "Blue: places in its calls and results. Ring: the user. Grey: places in other episodes. " +
    "Dashes join a call's places in straight lines.";
  return html("figure", { class: "map" }, picture, html("figcaption", {}, caption));
}
