// Ties the canvas, the panel, the plot and the search together.

const MOST_EDITS_OPENED = 3;

class Page {
  constructor(views) {
    this.canvas = new Canvas(this);
    this.panel = new Panel(this);
    this.search = new Search(this);
    const models = byId("models");
    models.hidden = views.length < 2;
    build(
      models,
      { onchange: () => this.load(views[models.selectedIndex]) },
      views.map((view) => html("option", {}, view.title)),
    );
    this.listen();
    this.load(views[0]);
  }

  load(view) {
    const model = (this.model = new Model(view));
    [this.selected, this.marked, this.visited] = [null, [], null];
    document.title = byId("title").textContent = byId("title").title = view.title;
    const changed = statementsOf(model.root).filter((item) => item.status);
    const edited = changed.filter((item) => item.status !== "retrained");
    this.stops = edited.length ? edited : changed;
    byId("next").hidden = !changed.length;
    fill(
      byId("legend"),
      STATUSES.filter((s) => model.root.counts[s]).map((s) => chip(s, `${SIGNS[s]} ${s}`)),
      html("span", { class: "soft" }, "Click a layer to open it\nCtrl + scroll to zoom"),
    );
    drawPlot(this, model);
    this.canvas.draw(model);
    this.canvas.fit(model.root.frame, LEAST_LEGIBLE_SCALE, false);
    this.search.start("");
    this.select(null);
    if (this.stops.length && this.stops.length <= MOST_EDITS_OPENED) this.expose(this.stops, false);
  }

  select(item) {
    this.selected = item;
    this.panel.show(this.model, item);
    this.mark(this.marked);
  }

  mark(items) {
    this.marked = items;
    this.canvas.highlight(this.selected, items);
  }

  toggle(item) {
    const before = item.frame;
    item.isOpen = !item.isOpen;
    this.canvas.draw(this.model);
    this.canvas.follow(before, item.frame);
    this.select(item);
  }

  /** Opens what hides some items, and moves to the first. */
  expose(items, isSmooth) {
    for (const outer of items.flatMap((item) => ancestry(item.parent))) outer.isOpen = true;
    this.canvas.draw(this.model);
    this.canvas.fit(items[0].frame, LEAST_LEGIBLE_SCALE, isSmooth);
  }

  reveal(item) {
    this.expose([item], true);
    this.select(item);
  }

  /** Marks a group's changes, and leaves the list of groups in view. */
  showGroup(items) {
    const holder = ancestry(items[0]).findLast((outer) =>
      items.every((item) => holds(outer, item)),
    );
    this.expose([holder ?? items[0]], true);
    if (!holder) this.canvas.fit(this.model.root.frame, LEAST_LEGIBLE_SCALE, true);
    this.mark(items);
  }

  nextChange(step) {
    const count = this.stops.length,
      at = this.stops.indexOf(this.visited);
    if (!count) return;
    this.visited = this.stops[at < 0 && step < 0 ? count - 1 : (at + step + count) % count];
    this.reveal(this.visited);
  }

  /** Opens every closed layer that is shown, or closes the innermost. Calls open last. */
  changeDepth(goesDeeper) {
    const shown = this.model.shown();
    const closed = shown.filter((item) => !item.isOpen && item.children.length);
    const layers = closed.filter((item) => item.kind === "layer");
    const innermost = shown.filter((item) => item.isOpen && !item.children.some((c) => c.isOpen));
    for (const item of !goesDeeper ? innermost : layers.length ? layers : closed)
      item.isOpen = goesDeeper;
    this.canvas.draw(this.model);
    this.select(this.selected && standIn(this.selected));
    this.canvas.fit((this.selected ?? this.model.root).frame, LEAST_LEGIBLE_SCALE, false);
  }

  listen() {
    const keys = {
      "/": () => this.search.input.focus(),
      "+": () => this.changeDepth(true),
      "-": () => this.changeDepth(false),
      f: () => this.canvas.fit(this.model.root.frame, 0, true),
      n: () => this.nextChange(1),
      p: () => this.nextChange(-1),
      Escape: () => {
        this.search.start("");
        this.select(null);
      },
      ArrowUp: () => this.canvas.pan(0, 80),
      ArrowDown: () => this.canvas.pan(0, -80),
      ArrowLeft: () => this.canvas.pan(80, 0),
      ArrowRight: () => this.canvas.pan(-80, 0),
    };
    for (const [id, key] of Object.entries({ deeper: "+", shallower: "-", fit: "f", next: "n" })) {
      byId(id).addEventListener("click", keys[key]);
    }
    document.addEventListener("keydown", (event) => {
      const isForBrowser =
        event.ctrlKey || event.metaKey || event.altKey || event.target === byId("models");
      if (isForBrowser || !Object.hasOwn(keys, event.key)) return;
      event.preventDefault();
      keys[event.key]();
    });
    window.addEventListener("resize", () => drawPlot(this, this.model));
  }
}

new Page(JSON.parse(byId("views").textContent));
