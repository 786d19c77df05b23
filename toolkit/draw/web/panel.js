// The side panel: the whole model or change, or else the selected item.

const MOST_ROWS = 200;
const LINE_CLASSES = { "+": "added", "-": "removed", "!": "lead" };

function section(title, ...content) {
  return (
    content.flat(Infinity).some(Boolean) && html("section", {}, html("h3", {}, title), content)
  );
}

function table(rows) {
  const present = rows.filter((row) => row && row[1]),
    more = present.length - MOST_ROWS;
  return (
    present.length > 0 &&
    html(
      "table",
      {},
      present
        .slice(0, MOST_ROWS)
        .map(([name, value]) => html("tr", {}, html("th", {}, name), html("td", {}, value))),
      more > 0 && html("tr", {}, html("th", {}, `and ${grouped(more)} more`)),
    )
  );
}

/** A long statement on one line shows an argument on each. */
function code(lines, status = "") {
  const text = lines.join("\n"),
    parts = [""];
  let depth = 0;
  for (const [token] of text.matchAll(/'[^']*'|"[^"]*"|, *|./gs)) {
    depth += "([".includes(token) - ")]".includes(token);
    parts[parts.length - 1] += token;
    if (depth === 1 && (token === "(" || token[0] === ",")) parts.push("");
  }
  return html(
    "pre",
    { class: status },
    lines.length > 1 || text.length <= 50
      ? text
      : [parts[0], parts.slice(1).map((part) => html("span", { class: "argument" }, part))],
  );
}

/** Short, but telling where the item is. */
function describe(item) {
  const layer = ancestry(item.parent)
    .slice(-2)
    .map((outer) => outer.title);
  return [[...layer, item.caption].filter(Boolean).join("."), item.title]
    .filter(Boolean)
    .join(" › ");
}

const chip = (status, text = status) => html("span", { class: `chip ${status}` }, text);

function changeLines(lines) {
  return (
    lines &&
    html(
      "div",
      { class: "lines" },
      lines.map(([sign, text]) => html("div", { class: LINE_CLASSES[sign] ?? "" }, text)),
    )
  );
}

function histogram({ histogram: counts, least, greatest }) {
  // Roots, so that a few outliers still show beside the bulk.
  const top = Math.sqrt(Math.max(...counts, 1));
  return [
    svg(
      "svg",
      { class: "histogram", viewBox: `0 0 ${counts.length} 1`, preserveAspectRatio: "none" },
      counts.map((count, x) => {
        const height = Math.sqrt(count) / top;
        return svg("rect", { x, y: 1 - height, width: 0.88, height });
      }),
    ),
    html(
      "div",
      { class: "range" },
      html("span", {}, figure(least)),
      html("span", {}, figure(greatest)),
    ),
  ];
}

function weightCard({ name, type, weight, status, text, place }) {
  const known = (value) => value !== null && value !== undefined && figure(value);
  const isOne = weight.values === 1 && weight.mean !== null;
  return html(
    "div",
    { class: "card" },
    html("div", { class: "name" }, name, status && chip(status)),
    html("div", { class: "soft" }, type, weight.note && ` ${weight.note}`),
    weight.histogram && histogram(weight),
    table([
      !type.startsWith(`${weight.storedAs}[`) && ["stored as", weight.storedAs],
      !weight.histogram && [isOne ? "value" : "all values", known(weight.least)],
      weight.histogram && ["mean, std", `${figure(weight.mean)}, ${figure(weight.deviation)}`],
      ...[
        ["zeros", weight.zeros],
        ["NaN", weight.nan],
        ["infinite", weight.infinite],
      ].map(([what, count]) => [what, count && `${grouped(count)} of ${grouped(weight.values)}`]),
    ]),
    html(
      "details",
      {},
      html("summary", {}, "statement"),
      code(text),
      html("div", { class: "soft" }, place),
    ),
  );
}

class Panel {
  constructor(page) {
    this.page = page;
  }

  show(model, item) {
    fill(byId("panel"), item ? this.details(model, item) : this.overview(model));
    byId("panel").scrollTop = 0;
  }

  link(item, text = item.caption || item.name || item.title) {
    return html(
      "button",
      { class: "link", title: text, onclick: () => this.page.reveal(item) },
      shortened(text, 44),
    );
  }

  overview(model) {
    const { diff, root } = model;
    const ports = (kind) =>
      table(
        statementsOf(root)
          .filter((item) => item.kind === kind)
          .map((item) => [
            this.link(item),
            [item.results[0]?.[1], item.status && chip(item.status)],
          ]),
      );
    return [
      html("h2", {}, diff?.verdict ?? "Model"),
      diff && [
        diff.summary.map((line) => html("p", { class: "soft" }, line)),
        section(
          "Changes",
          diff.groups.map((group) => this.group(model, group)),
        ),
        section(
          "Run",
          diff.run.map((line) => html("p", {}, line)),
        ),
      ],
      model.notes.map((note) => html("p", { class: "remark" }, note)),
      !diff && this.size(root),
      section("Inputs", ports("input")),
      section("Outputs", ports("output")),
      this.census(root),
    ];
  }

  group(model, { summary, details, items }) {
    const text = [summary, details.map((line) => html("div", { class: "soft" }, line))];
    if (!items.length) return html("div", { class: "group" }, text);
    const found = items.map((id) => model.items[id]);
    return html("button", { class: "group", onclick: () => this.page.showGroup(found) }, text);
  }

  size(item) {
    return table([
      item.kind === "layer" && ["operations", item.operations && grouped(item.operations)],
      ["parameters", item.parameters && grouped(item.parameters)],
      ["multiply-adds", item.multiplyAdds],
      [
        item.kind === "layer" ? "largest relative error" : "relative error",
        item.error !== undefined && figure(item.error),
      ],
    ]);
  }

  census(layer) {
    const counts = new Map();
    for (const { kind, title, status } of statementsOf(layer)) {
      if (kind === "operation" && (status !== "removed" || layer.status === status)) {
        counts.set(title, (counts.get(title) ?? 0) + 1);
      }
    }
    return section(
      "Operations",
      table(
        [...counts]
          .sort((a, b) => b[1] - a[1])
          .map(([title, count]) => [
            html("button", { class: "link", onclick: () => this.page.search.start(title) }, title),
            grouped(count),
          ]),
      ),
    );
  }

  details(model, item) {
    const crossing = (near, far) => {
      const edges = model.edges.filter(
        (edge) => holds(item, edge[near]) && !holds(item, edge[far]),
      );
      // From outside, a call is one operation.
      const whole = (end) =>
        ancestry(end).find((outer) => outer.kind !== "layer" && !holds(outer, item)) ?? end;
      const distinct = new Map(
        edges.map((edge) => [`${whole(edge[far]).id} ${edge.tensor}`, edge]),
      );
      return table(
        [...distinct.values()].map((edge) => [
          this.link(whole(edge[far]), describe(whole(edge[far]))),
          [edge.label, edge.status && chip(edge.status)],
        ]),
      );
    };
    const changed = item.kind === "layer" ? statementsOf(item).filter((inner) => inner.status) : [];
    const others = item.constants.filter((constant) => !constant.weight);
    return [
      html(
        "nav",
        {},
        html("button", { class: "link", onclick: () => this.page.select(null) }, "model"),
        ancestry(item.parent).map((outer) => [" › ", this.link(outer, outer.title)]),
      ),
      html("h2", {}, item.title, item.status && chip(item.status)),
      item.name !== item.title && html("div", { class: "name soft" }, item.name),
      this.size(item),
      section(
        "Changes",
        changeLines(item.changes),
        table(changed.map((inner) => [this.link(inner, describe(inner)), chip(inner.status)])),
      ),
      section(
        "Results",
        item.results.map(([name, type], index) =>
          html(
            "div",
            { title: name },
            item.results.length > 1 && `${shortened(name, 30)}: `,
            item.oldResults?.[index] && `${item.oldResults[index]} → `,
            type,
          ),
        ),
      ),
      section(
        "Arguments",
        item.details.map((detail) => html("div", { class: "name" }, detail)),
      ),
      section(
        "Statement",
        item.old && [
          code(item.old.text, "removed"),
          html("div", { class: "soft" }, item.old.place),
        ],
        item.text && [
          code(item.text, item.old ? "added" : ""),
          html("div", { class: "soft" }, item.place),
        ],
      ),
      section(
        "Weights",
        item.constants
          .filter((constant) => constant.weight)
          .slice(0, MOST_ROWS)
          .map(weightCard),
      ),
      section("Reads from", crossing("target", "source")),
      section("Read by", crossing("source", "target")),
      item.kind === "layer" && this.census(item),
      others.length > 0 &&
        html(
          "details",
          others.some((constant) => constant.status) ? { open: "" } : {},
          html("summary", {}, `${counted(others.length, "statement")} on constants and shapes`),
          others.slice(0, MOST_ROWS).map((constant) => code(constant.text, constant.status)),
        ),
    ];
  }
}
