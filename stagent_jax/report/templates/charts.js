// Draws a line chart in each element that has `data-chart`.
// A series has `name`, `colour` and `points`, each [x, y] or [x, y, low, high]. It may be `smooth` or `heldOut`.

const PLOT = { width: 400, height: 190, left: 46, right: 388, top: 8, bottom: 168 };

/** Round ticks that enclose the values, and the function from a value to its place between `start` and `end`. */
function axis(values, start, end, { whole = false } = {}) {
  let [low, high] = [Math.min(...values), Math.max(...values)];
  if (low === high) [low, high] = [Math.min(low, 0), Math.max(high, 0) || 1];
  const gap = Math.max(roundUp((high - low) / 5), whole ? 1 : 0);
  const [first, last] = [Math.floor(low / gap + 1e-9), Math.ceil(high / gap - 1e-9)];
  [low, high] = [first * gap, whole ? high : last * gap];
  const ticks = Array.from({ length: last - first + 1 }, (_, i) => (first + i) * gap).filter(
    (tick) => tick <= high,
  );
  return { ticks, place: (value) => start + clamped((value - low) / (high - low), 0, 1) * (end - start) };
}

/** What the y axis spans: every value, and as much of their intervals as leaves the curves readable. */
function heights(points) {
  const values = points.map(([, value]) => value);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const room = (high - low) / 2 || Infinity;
  const floor = low >= 0 ? Math.max(0, low - room) : low - room;
  return points.flatMap((point) => point.slice(1)).map((value) => clamped(value, floor, high + room));
}

function movingAverage(points) {
  const reach = Math.floor(points.length / 25);
  return points.map(([x], i) => {
    const near = points.slice(Math.max(0, i - reach), i + reach + 1);
    return [x, near.reduce((sum, [, y]) => sum + y, 0) / near.length];
  });
}

function drawSeries({ colour, points, smooth, heldOut }, x, y) {
  const placed = (some) =>
    some.map((point) => `${x.place(point[0]).toFixed(1)},${y.place(point[1]).toFixed(1)}`);
  const line = (kind, some) => svg("polyline", { class: kind, points: placed(some).join(" ") });
  const bounded = points.filter((point) => point.length === 4);
  const band = [
    ...bounded.map(([at, , low]) => [at, low]),
    ...bounded.map(([at, , , high]) => [at, high]).reverse(),
  ];
  const dot = ([at, value]) =>
    svg("circle", {
      class: heldOut ? "ring" : "dot",
      cx: x.place(at),
      cy: y.place(value),
      r: heldOut ? 3.5 : 2.5,
    });
  return svg(
    "g",
    { class: `s${colour % 8}` },
    band.length > 0 && svg("polygon", { class: "band", points: placed(band).join(" ") }),
    smooth && line("faint", points),
    !heldOut && line("bold", smooth ? movingAverage(points) : points),
    (heldOut || points.length <= 12) && points.map(dot),
  );
}

/** Each series' value nearest to `at`. One that is more than `slack` away says where it is from. */
function drawLegend(series, at, slack) {
  const value = ({ points }) => {
    const [x, y] = points.reduce((a, b) => (Math.abs(b[0] - at) < Math.abs(a[0] - at) ? b : a));
    return [html("b", {}, formatted(y)), Math.abs(x - at) > slack && ` at ${x.toLocaleString("en")}`];
  };
  const key = (each) => html("i", { class: each.heldOut ? "ring" : "" });
  return [...Map.groupBy(series, (each) => each.colour)].map(([colour, [first, twin]]) =>
    html(
      "span",
      { class: `s${colour % 8}` },
      key(first),
      `${first.name} `,
      value(first),
      twin && [" ", key(twin), value(twin)],
    ),
  );
}

function drawChart(figure) {
  const { title, axis: unit, series } = JSON.parse(figure.dataset.chart);
  const points = series.flatMap((each) => each.points);
  const places = points.map(([at]) => at);
  const x = axis(places, PLOT.left, PLOT.right, { whole: true });
  const y = axis(heights(points), PLOT.bottom, PLOT.top);
  const cursor = svg("line", { class: "cursor", y1: PLOT.top, y2: PLOT.bottom, visibility: "hidden" });
  const plot = svg(
    "svg",
    { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": `${title}, by ${unit}` },
    y.ticks.map((tick) => [
      svg("line", { class: "rule", x1: PLOT.left, x2: PLOT.right, y1: y.place(tick), y2: y.place(tick) }),
      svg("text", { x: PLOT.left - 6, y: y.place(tick) + 4, "text-anchor": "end" }, formatted(tick)),
    ]),
    x.ticks.map((tick) =>
      svg("text", { x: x.place(tick), y: PLOT.bottom + 16, "text-anchor": "middle" }, formatted(tick)),
    ),
    series.map((each) => drawSeries(each, x, y)),
    cursor,
  );
  const legend = html("div", { class: "legend" });
  const read = (at, pointing) => {
    build(cursor, { x1: x.place(at), x2: x.place(at), visibility: pointing ? "visible" : "hidden" }, []);
    const values = drawLegend(series, at, Math.max(...places) / 100);
    legend.replaceChildren(html("span", {}, `${unit} ${at.toLocaleString("en")}`), ...values);
  };
  plot.addEventListener("pointermove", ({ clientX, clientY }) => {
    const pointer = new DOMPoint(clientX, clientY).matrixTransform(plot.getScreenCTM().inverse());
    const distance = (at) => Math.abs(x.place(at) - pointer.x);
    read(
      places.reduce((a, b) => (distance(b) < distance(a) ? b : a)),
      true,
    );
  });
  plot.addEventListener("pointerleave", () => read(Math.max(...places), false));
  read(Math.max(...places), false);
  figure.append(plot, legend);
}

whenShown("[data-chart]", drawChart);
