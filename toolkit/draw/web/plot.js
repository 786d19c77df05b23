// The relative error of each tensor in the order computed, over bands for the layers.

const PLOT = { height: 168, left: 52, right: 16, top: 26, bottom: 38 };
const MOST_BANDS = 40,
  HIGHEST_POWER = 3,
  DECADES = 10;

/** The finest level of layers that can still be told apart, as runs of points. */
function bandsOf(points) {
  let best = [];
  for (let level = 0; level < 12; level++) {
    const bands = [];
    points.forEach(({ item }, index) => {
      const layers = item ? ancestry(item).filter((outer) => outer.kind === "layer") : [];
      const numbered = layers.findIndex((layer) => /\d$/.test(layer.title));
      const layer = layers[Math.min(level, layers.length - 1, numbered < 0 ? level : numbered)];
      if (bands.length && bands.at(-1).layer === layer) bands.at(-1).end = index + 1;
      else bands.push({ layer, start: index, end: index + 1 });
    });
    if (level && bands.length > MOST_BANDS) break;
    best = bands;
  }
  return best.filter((band) => band.layer);
}

/** The powers of ten at the ends of the scale. A masked tensor's 1e-40 must not flatten the rest. */
function decadesOf(values) {
  const powers = values.filter((v) => v > 0).map((v) => Math.min(Math.log10(v), HIGHEST_POWER));
  powers.sort((a, b) => a - b);
  const greatest = powers.at(-1) ?? 0;
  const low = Math.floor(powers.find((power) => power > Math.min(greatest, 0) - DECADES) ?? -8);
  return [low, Math.max(Math.ceil(greatest), low + 1)];
}

function drawPlot(page, model) {
  const element = byId("plot"),
    { tolerance } = model.diff ?? {};
  element.hidden = !model.diff?.errors.length;
  if (element.hidden) return;
  const points = model.diff.errors.map((point) => ({ ...point, item: model.items[point.item] }));
  const { height, left, right, top, bottom } = PLOT,
    width = element.clientWidth;
  const [low, high] = decadesOf([tolerance, ...points.map((point) => point.relative)]);
  // Zero has no logarithm, so it gets a line of its own under the scale.
  const zero = height - bottom + 14,
    step = (width - left - right) / points.length;
  const y = (value) =>
    value === null || Math.log10(value) > high + 0.01
      ? top - 6
      : Math.log10(value) < low - 0.01
        ? zero
        : top + ((high - Math.log10(value)) / (high - low)) * (height - top - bottom);
  const x = (index) => left + (index + 0.5) * step;
  const rule = (value, text, kind) =>
    svg(
      "g",
      { class: kind },
      svg("line", { x1: left, x2: width - right, y1: y(value), y2: y(value) }),
      svg(
        "text",
        kind === "grid" ? { x: left - 6, y: y(value) + 3 } : { x: left + 4, y: y(value) - 4 },
        text,
      ),
    );
  const ticks = [];
  for (let power = high; power >= low; power -= Math.ceil((high - low) / 5)) ticks.push(power);

  const band = ({ layer, start, end }, index) =>
    svg(
      "g",
      { class: `band ${index % 2 ? "odd" : ""}`, onclick: () => page.reveal(layer) },
      svg("title", {}, layer.name),
      svg("rect", {
        x: left + start * step,
        y: top - 6,
        width: (end - start) * step,
        height: height - top + 4,
      }),
      textWidth(layer.title, 10) < (end - start) * step &&
        svg("text", { x: left + ((start + end) / 2) * step, y: height - 7 }, layer.title),
    );
  const dot = ({ item, name, relative, isReshaped, text }, index) =>
    svg(
      "circle",
      {
        class: isReshaped
          ? "reshaped"
          : relative === null || (tolerance !== null && relative > tolerance)
            ? "past"
            : "",
        cx: x(index),
        cy: y(relative),
        r: Math.min(Math.max(step / 2, 2), 3.5),
        onclick: () => item && page.reveal(item),
      },
      svg("title", {}, `${name}\n${text}`),
    );

  fill(
    element,
    svg(
      "svg",
      { width, height },
      svg(
        "text",
        { class: "caption", x: 12, y: 14 },
        "Relative error of each tensor, in the order computed",
        points.some((point) => point.isReshaped) && " (grey: the shapes differ)",
      ),
      bandsOf(points).map(band),
      ticks.map((power) => rule(10 ** power, `1e${power}`, "grid")),
      rule(
        0,
        points.some((point) => point.relative > 0 && y(point.relative) === zero) ? "≈ 0" : "0",
        "grid",
      ),
      tolerance > 0 && rule(tolerance, `tolerance ${figure(tolerance)}`, "tolerance"),
      svg("polyline", {
        points: points.map((point, index) => `${x(index)},${y(point.relative)}`).join(" "),
      }),
      points.map(dot),
    ),
  );
}
