// Draws the graph, and moves the view over it.

const LONGEST_LABEL = 40,
  SIGNS = { added: "+", removed: "−", changed: "Δ", retrained: "≈" };
const LEAST_LEGIBLE_SCALE = 0.62;

/** The title of a box, and the smaller line under it. */
function labelsOf(item) {
  let note = item.caption;
  if (item.kind === "layer") {
    const size = item.parameters && `${compact(item.parameters)} parameters`;
    note = [item.operations && counted(item.operations, "op"), size].filter(Boolean).join(" · ");
  } else if (item.kind === "operation" && !note && item.name.length <= 24) {
    note = item.name;
  }
  return [shortened(item.title, LONGEST_LABEL), shortened(note, LONGEST_LABEL)];
}

function badgesOf(item) {
  if (item.kind !== "layer") return item.status ? [[item.status, SIGNS[item.status]]] : [];
  return STATUSES.filter((s) => item.counts[s]).map((s) => [
    s,
    `${SIGNS[s]}${grouped(item.counts[s])}`,
  ]);
}

function measure(item) {
  const [title, note] = labelsOf(item);
  const text = Math.max(textWidth(title, 13, 600), item.isOpen ? 0 : textWidth(note, 11));
  const width = Math.max(text + (item.children.length ? 56 : 26), 64);
  return { width, height: item.kind === "layer" ? 46 : note ? 40 : 28 };
}

/** Runs are vertical, and curves join them. */
function pathOf({ runs, pointsUp }) {
  return runs
    .map(([x, first, last], index) => {
      if (!index) return `M${x},${first}V${last}`;
      const [fromX, , fromY] = runs[index - 1];
      const turn = !pointsUp ? 0 : index === 1 ? 24 : index === runs.length - 1 ? -24 : 0;
      const middle = (fromY + first) / 2 + turn;
      return `C${fromX},${middle} ${x},${middle} ${x},${first}V${last}`;
    })
    .join("");
}

class Canvas {
  /** `page` is told of clicks. */
  constructor(page) {
    this.page = page;
    this.element = byId("canvas");
    this.view = { x: 0, y: 0, scale: 1 };
    this.listen();
  }

  draw(model) {
    const curves = layOut(model, measure),
      shown = model.shown();
    const open = shown.filter((item) => item.isOpen);
    this.boxes = new Map(shown.map((item) => [item, this.box(item)]));
    this.edges = curves.map((curve) => [curve, this.edge(curve)]);
    fill(
      byId("scene"),
      open.map((item) => this.boxes.get(item)),
      (this.wires = svg(
        "g",
        {},
        this.edges.map(([, element]) => element),
      )),
      this.shapes(curves),
      open.map((item) => this.heading(item)),
      shown.filter((item) => !item.isOpen).map((item) => this.boxes.get(item)),
    );
  }

  box(item) {
    const { x, y, width, height } = item.frame,
      [title, note] = labelsOf(item);
    const isPort = item.kind === "input" || item.kind === "output";
    const state = !item.isOpen ? "closed" : item.level % 2 ? "open odd" : "open";
    const choose = () =>
      item.kind === "layer" && !item.isOpen ? this.page.toggle(item) : this.page.select(item);
    const box = svg(
      "g",
      {
        class: `box ${item.kind} ${item.status ?? ""} ${state}`,
        transform: `translate(${x},${y})`,
        "data-name": item.name,
        tabindex: 0,
        role: "button",
        onclick: choose,
        onkeydown: (event) => event.key === "Enter" && choose(),
      },
      svg("rect", { width, height, rx: isPort ? height / 2 : item.kind === "layer" ? 9 : 5 }),
    );
    if (item.isOpen) return box;
    const centre = width / 2 + (item.children.length ? 9 : 0);
    return build(box, {}, [
      svg("title", {}, item.name || item.title),
      svg("text", { class: "title", x: centre, y: height / 2 + (note ? -2 : 4.5) }, title),
      note && svg("text", { class: "note", x: centre, y: height / 2 + 12.5 }, note),
      item.children.length > 0 &&
        svg(
          "g",
          {
            class: "toggle",
            transform: `translate(16,${height / 2})`,
            onclick: (event) => {
              event.stopPropagation();
              this.page.toggle(item);
            },
          },
          svg("circle", { r: 8 }),
          svg("path", { d: "M-4,0H4M0,-4V4" }),
        ),
      this.badges(item),
    ]);
  }

  /** It lies over the edges, which pass through it. */
  heading(item) {
    const { x, y, width } = item.frame;
    return svg(
      "g",
      {
        class: "heading",
        transform: `translate(${x},${y})`,
        "data-name": item.name,
        onclick: () => this.page.toggle(item),
      },
      svg("rect", { width, height: HEADING }),
      svg(
        "g",
        { class: "toggle", transform: "translate(16,15)" },
        svg("circle", { r: 8 }),
        svg("path", { d: "M-4,0H4" }),
      ),
      svg("text", { class: "title", x: 30, y: 19.5 }, labelsOf(item)[0]),
    );
  }

  badges(item) {
    let right = item.frame.width + 4;
    return badgesOf(item)
      .reverse()
      .map(([status, text]) => {
        const width = Math.max(textWidth(text, 10, 600) + 8, 15);
        right -= width + 2;
        return svg(
          "g",
          { class: `badge ${status}`, transform: `translate(${right + 2},-8)` },
          svg("rect", { width, height: 15, rx: 7.5 }),
          svg("text", { x: width / 2, y: 11 }, text),
        );
      });
  }

  edge(curve) {
    const edges = curve.links.flatMap((link) => link.edges),
      [x, , y] = curve.runs.at(-1);
    const status = edges.every((edge) => edge.status === edges[0].status) && edges[0].status;
    const tensors = [...new Set(edges.map((edge) => `${edge.tensor}  ${edge.label}`))];
    return svg(
      "g",
      { class: `edge ${status || ""}` },
      svg("title", {}, tensors.slice(0, 12).join("\n")),
      svg("path", { d: pathOf(curve) }),
      curve.ends && svg("polygon", { points: `${x},${y} ${x - 3.5},${y - 7} ${x + 3.5},${y - 7}` }),
    );
  }

  /** One label under each box, for all the edges that leave it, on a side that they leave free. */
  shapes(curves) {
    const leaving = new Map();
    for (const { starts, links, runs } of curves) {
      const { source } = links[0];
      if (!starts || (links[0].isGone && source.status !== "removed")) continue;
      if (!leaving.has(source))
        leaving.set(source, { at: runs[0], labels: new Map(), isLeft: true });
      if (runs[1][0] < runs[0][0] + 8) leaving.get(source).isLeft = false;
      for (const edge of links.flatMap((link) => link.edges)) {
        leaving.get(source).labels.set(edge.tensor, edge.label);
      }
    }
    return [...leaving.values()].map(({ at: [x, y], labels, isLeft }) => {
      const text = labels.size > 1 ? counted(labels.size, "tensor") : [...labels.values()][0];
      return svg(
        "text",
        { class: `shape ${isLeft ? "left" : ""}`, x: x + (isLeft ? -6 : 6), y: y + 11 },
        shortened(text, 30),
      );
    });
  }

  highlight(selected, matches) {
    const found = new Set(matches.map(standIn));
    for (const [item, box] of this.boxes) {
      box.classList.toggle("selected", item === selected);
      box.classList.toggle("match", found.has(item));
    }
    const touches = (link) => holds(selected, link.source) !== holds(selected, link.target);
    for (const [curve, element] of this.edges) {
      const isSelected = Boolean(selected) && curve.links.some(touches);
      element.classList.toggle("selected", isSelected);
      if (isSelected) this.wires.append(element); // over those that share its lanes
    }
  }

  move(view, isSmooth = false) {
    const { x, y, scale } = Object.assign(this.view, view),
      scene = byId("scene");
    if (isSmooth) scene.getBoundingClientRect(); // so that the glide starts from the last move
    scene.classList.toggle("gliding", isSmooth);
    scene.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  }

  /** Shows a frame in the middle. One that is too tall at the least scale shows its top. */
  fit(frame, leastScale, isSmooth) {
    const { width, height } = this.element.getBoundingClientRect(),
      margin = 20;
    const whole = Math.min(
      (width - 2 * margin) / frame.width,
      (height - 2 * margin) / frame.height,
    );
    const scale = Math.min(Math.max(whole, leastScale, 0.002), 1);
    const top = Math.max((height - frame.height * scale) / 2, margin);
    const x = width / 2 - (frame.x + frame.width / 2) * scale;
    this.move({ x, y: top - frame.y * scale, scale }, isSmooth);
  }

  /** Keeps the middle of a frame's top where it was on the screen, then brings all of it in view. */
  follow(before, frame) {
    const { x, y, scale } = this.view,
      { width, height } = this.element.getBoundingClientRect();
    const shift = before.x + before.width / 2 - frame.x - frame.width / 2;
    this.move({ x: x + shift * scale, y: y + (before.y - frame.y) * scale });
    const [left, top] = [this.view.x + frame.x * scale, this.view.y + frame.y * scale];
    const [right, bottom] = [left + frame.width * scale, top + frame.height * scale];
    const isInView = left >= 0 && top >= 0 && right <= width && bottom <= height;
    if (!isInView || scale < LEAST_LEGIBLE_SCALE) this.fit(frame, LEAST_LEGIBLE_SCALE, true);
  }

  zoom(factor, clientX, clientY) {
    const bounds = this.element.getBoundingClientRect(),
      { x, y, scale } = this.view;
    const [atX, atY] = [clientX - bounds.left, clientY - bounds.top];
    factor = Math.min(Math.max(scale * factor, 0.002), 4) / scale;
    this.move({ x: atX - (atX - x) * factor, y: atY - (atY - y) * factor, scale: scale * factor });
  }

  pan(dx, dy) {
    this.move({ x: this.view.x + dx, y: this.view.y + dy });
  }

  listen() {
    let last = null,
      travelled = 0;
    build(
      this.element,
      {
        onpointerdown: (event) => {
          [last, travelled] = [event, 0];
        },
        onpointermove: (event) => {
          if (!last || !event.buttons || event.pointerId !== last.pointerId) return;
          const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
          [last, travelled] = [event, travelled + Math.hypot(dx, dy)];
          if (travelled > 4) this.element.setPointerCapture(event.pointerId);
          this.pan(dx, dy);
        },
        onclick: (event) =>
          event.target === this.element && travelled <= 4 && this.page.select(null),
      },
      [],
    );
    // A pinch on a touchpad arrives as the wheel with Ctrl.
    this.element.addEventListener(
      "wheel",
      (event) => {
        event.preventDefault();
        const unit = event.deltaMode ? 24 : 1,
          steps = Math.min(Math.max(event.deltaY * unit, -30), 30);
        if (event.ctrlKey || event.metaKey)
          this.zoom(Math.exp(-steps / 120), event.clientX, event.clientY);
        else this.pan(-event.deltaX * unit, -event.deltaY * unit);
      },
      { passive: false },
    );
  }
}
