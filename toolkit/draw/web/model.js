// A model as a tree of items, each of them open or closed.

const STATUSES = ["added", "removed", "changed", "retrained"];
const MOST_BOXES_AT_FIRST = 16;

class Model {
  constructor(view) {
    Object.assign(this, view);
    this.items = view.items.map((record, id) => ({
      title: "",
      name: "",
      caption: "",
      details: [],
      results: [],
      operations: 0,
      parameters: 0,
      ...record,
      error: record.error === "inf" ? Infinity : record.error,
      id,
      level: 0,
      parent: null,
      isOpen: id === 0,
      constants: (record.constants ?? []).map((number) => view.constants[number]),
    }));
    this.root = this.items[0];
    this.edges = [];
    for (const item of this.items) {
      item.children = (item.children ?? []).map((id) => this.items[id]);
      for (const child of item.children)
        Object.assign(child, { parent: item, level: item.level + 1 });
      for (const [source, tensor, label, status] of item.reads ?? []) {
        this.edges.push({ source: this.items[source], target: item, tensor, label, status });
      }
    }
    for (const item of [...this.items].reverse()) this.sumUp(item);
    if (view.depth !== null) this.openTo(view.depth);
    else this.openOverview();
  }

  /** A layer takes the counts of its statements' statuses, and the worst of their errors. */
  sumUp(item) {
    item.counts = item.status ? { [item.status]: 1 } : {};
    if (item.kind !== "layer") return;
    for (const child of item.children) {
      for (const [status, count] of Object.entries(child.counts)) {
        item.counts[status] = (item.counts[status] ?? 0) + count;
      }
      if (child.error !== undefined) item.error = Math.max(item.error ?? 0, child.error);
    }
    const present = STATUSES.filter((status) => item.counts[status]);
    const whole = present.find((status) => item.children.every((child) => child.status === status));
    const isEdited = present.some((status) => status !== "retrained");
    item.status = whole ?? (isEdited ? "changed" : present[0]);
  }

  openTo(depth) {
    for (const item of this.items) item.isOpen = item.children.length > 0 && item.level <= depth;
  }

  /** Opens the largest layers while the graph stays legible, and repeated ones all or none. */
  openOverview() {
    const family = (item) =>
      ancestry(item)
        .map((i) => i.title.replace(/\d+/g, ""))
        .join("/");
    for (;;) {
      const boxes = this.shown().filter((item) => !item.isOpen);
      const layers = boxes.filter((item) => item.kind === "layer" && item.operations);
      if (!layers.length) return;
      const largest = layers.reduce((a, b) => (b.operations > a.operations ? b : a));
      const alike = layers.filter((item) => family(item) === family(largest));
      const more = alike.reduce((sum, item) => sum + item.children.length - 1, 0);
      const isTheBulk = alike.length === 1 && 2 * largest.operations > this.root.operations;
      if (boxes.length + more > MOST_BOXES_AT_FIRST && !isTheBulk) return;
      for (const item of alike) item.isOpen = true;
    }
  }

  /** The items on the canvas, each before its children. */
  shown(item = this.root) {
    return item.children.flatMap((child) =>
      child.isOpen ? [child, ...this.shown(child)] : [child],
    );
  }

  /** The edges between what is shown. Those with the same ends make one link. */
  links() {
    const links = new Map();
    for (const edge of this.edges) {
      const [source, target] = [standIn(edge.source), standIn(edge.target)];
      if (holds(source, target) || holds(target, source)) continue;
      const isGone = edge.status === "removed";
      const key = `${source.id} ${target.id} ${isGone}`;
      if (!links.has(key)) links.set(key, { source, target, isGone, edges: [] });
      links.get(key).edges.push(edge);
    }
    const isStillThere = (link) => links.has(`${link.source.id} ${link.target.id} false`);
    return [...links.values()].filter((link) => !link.isGone || !isStillThere(link));
  }
}

/** The item and those around it, outermost first, without the root. */
function ancestry(item) {
  return item.parent ? [...ancestry(item.parent), item] : [];
}

/** The item, or the closed one that hides it. */
function standIn(item) {
  return ancestry(item).find((outer) => !outer.isOpen) ?? item;
}

function holds(outer, item) {
  while (item.level > outer.level) item = item.parent;
  return item === outer;
}

function descendants(item) {
  return item.children.flatMap((child) => [child, ...descendants(child)]);
}

/** The statements of a layer, without what their calls come to. */
function statementsOf(item) {
  return item.kind === "layer" ? item.children.flatMap(statementsOf) : [item];
}
