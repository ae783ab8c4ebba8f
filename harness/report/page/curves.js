// A metric against its golden and baseline, and its relative error against the allowed band.

const PLOT = { width: 340, height: 170, left: 46, right: 8, top: 8, bottom: 20 };
const LEAST_EXPONENT = -17; // below float64's precision; an exact match is drawn there

function niceTicks(low, high, wholeOnly) {
  const rough = (high - low) / 5;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const nice = [1, 2, 5, 10].map((k) => k * unit).find((step) => step >= rough);
  const step = wholeOnly ? Math.max(1, nice) : nice;
  const first = Math.ceil(low / step);
  const count = Math.min(8, Math.floor(high / step) - first + 1);
  return Array.from({ length: count }, (_, i) => +((first + i) * step).toPrecision(12));
}

function extent(values) {
  const finite = values.filter(Number.isFinite);
  if (!finite.length) return [0, 1];
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const margin = (high - low) * 0.05 || Math.abs(high) * 0.05 || 1;
  return [low - margin, high + margin];
}

function drawSeries({ name, values, labels }, steps, x, y) {
  const known = steps.map((_, i) => i).filter((i) => values[i] !== null);
  const finite = known.filter((i) => Number.isFinite(values[i]));
  const tip = (i) => drawing("title", {}, `${name}, step ${steps[i]}: ${(labels ?? values)[i]}`);
  const radius = steps.length > 40 ? 1 : 2;
  return drawing("g", { class: `series ${name}` },
    drawing("polyline", { points: finite.map((i) => `${x(steps[i])},${y(values[i])}`).join(" ") }),
    finite.map((i) => drawing("circle", { cx: x(steps[i]), cy: y(values[i]), r: radius }, tip(i))),
    known.filter((i) => !Number.isFinite(values[i])).map((i) => drawing("line", {
      class: "not-finite", x1: x(steps[i]), x2: x(steps[i]), y1: PLOT.top, y2: PLOT.height - PLOT.bottom,
    }, tip(i))));
}

// `band` has, for each step, the lowest and highest allowed value.
function plot({ title, steps, series, band, range, ticks }) {
  const [first, last] = extent(steps);
  const x = (step) => PLOT.left + ((step - first) / (last - first)) * (PLOT.width - PLOT.left - PLOT.right);
  const y = (value) => PLOT.top + ((range[1] - value) / (range[1] - range[0])) * (PLOT.height - PLOT.top - PLOT.bottom);
  const inside = (value) => Math.min(range[1], Math.max(range[0], value));
  const edge = (side) => band.flatMap((limits, i) =>
    Number.isFinite(limits[side]) ? [`${x(steps[i])},${y(inside(limits[side]))}`] : []);
  return drawing("svg", { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": title },
    ticks.map(([value, text]) => [
      drawing("line", { class: "rule", x1: PLOT.left, x2: PLOT.width - PLOT.right, y1: y(value), y2: y(value) }),
      drawing("text", { x: PLOT.left - 4, y: y(value) + 3, "text-anchor": "end" }, text)]),
    niceTicks(first, last, true).map((step) =>
      drawing("text", { x: x(step), y: PLOT.height - 6, "text-anchor": "middle" }, step)),
    band.length > 0 && drawing("polygon", { class: "band", points: [...edge(0), ...edge(1).reverse()].join(" ") }),
    series.map((each) => drawSeries(each, steps, x, y)));
}

function plotFigure(chart, note) {
  const legend = chart.series.map(({ name }) => element("span", { class: name }, ` \u25cf\u00a0${name}`));
  return element("figure", {}, element("figcaption", {}, element("b", {}, chart.title), legend, note), plot(chart));
}

function valueFigure(metric, steps, series, width) {
  const centre = series.findLast(({ name }) => name !== "run");
  const band = centre && width > 0
    ? centre.values.map((v) => (v === null ? [] : [v - Math.abs(v) * width, v + Math.abs(v) * width]))
    : [];
  const range = extent([...series.flatMap(({ values }) => values), ...band.flat()]);
  const ticks = niceTicks(...range).map((value) => [value, String(value)]);
  return plotFigure({ title: metric, steps, series, band, range, ticks });
}

function errorFigure(steps, run, others, width) {
  const exponent = (error) => (error === null ? null : Math.max(LEAST_EXPONENT, Math.log10(error)));
  const series = others.map(({ name, values }) => {
    const errors = values.map((theirs, i) => {
      if (theirs === null || run[i] === null) return null;
      return run[i] === theirs ? 0 : Math.abs(run[i] - theirs) / Math.abs(theirs || run[i]);
    });
    return { name, values: errors.map(exponent), labels: errors.map((e) => e !== null && numberText(e)) };
  });
  const shown = [...series.flatMap(({ values }) => values), exponent(width || null)].filter(Number.isFinite);
  const range = [Math.floor(Math.min(-3, ...shown)) - 0.5, Math.ceil(Math.max(-15, ...shown)) + 1];
  const ticks = niceTicks(Math.max(range[0], LEAST_EXPONENT + 2), range[1], true).map((e) => [e, `1e${e}`]);
  if (range[0] < LEAST_EXPONENT) ticks.push([LEAST_EXPONENT, "0"]);
  const band = width > 0 ? steps.map(() => [range[0], exponent(width)]) : [];
  const note = width > 0 && [element("span", { class: "swatch within" }), `band\u00a0${numberText(width)}`];
  return plotFigure({ title: "relative error", steps, series, band, range, ticks }, note);
}

function curveFigures(metric, curve) {
  const steps = curve.steps ?? [];
  const series = ["baseline", "golden", "run"].filter((name) => Array.isArray(curve[name]))
    .map((name) => ({ name, values: steps.map((_, i) => toNumber(curve[name][i])) }));
  const run = series.find(({ name }) => name === "run");
  if (!run || !steps.length) return [];
  const others = series.filter((each) => each !== run);
  const width = toNumber(curve.band);
  return element("div", { class: "figures curves" }, valueFigure(metric, steps, series, width),
    others.length > 0 && errorFigure(steps, run.values, others, width));
}

