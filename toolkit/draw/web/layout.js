// Places the items in rows, with every edge pointing down where it can.
// Each click changes the sizes, so this cannot be worked out when the page is written.
//
// Each open item is laid out by itself, the innermost first. An edge that crosses its border goes
// through a port, and one that passes a row takes a lane there, which keeps it clear of the boxes.

const ROW_GAP = 34,
  BOX_GAP = 22,
  LANE_WIDTH = 0,
  LANE_GAP = 14,
  MARGIN = 16,
  HEADING = 26;
const MOST_SEPARATE_ARRIVALS = 6;

/** Sets `frame` on each shown item, and gives the curves. `measure` gives a closed item's size. */
function layOut(model, measure) {
  const scopes = new Map(
    [model.root, ...model.shown()]
      .filter((item) => item.isOpen)
      .map((item) => [item, new Scope(item)]),
  );
  const links = model.links();
  const [leaving, arriving] = ["source", "target"].map((end) =>
    groupBy(links, (link) => link[end]),
  );
  for (const link of links) {
    // Edges from one box share their lanes, and so do many edges into one.
    const fanIn = arriving.get(link.target).length;
    const isGathered = fanIn > MOST_SEPARATE_ARRIVALS && fanIn > leaving.get(link.source).length;
    route(link, `${isGathered ? `to ${link.target.id}` : link.source.id} ${link.isGone}`, scopes);
  }
  for (const scope of [...scopes.values()].reverse()) scope.arrange(scopes, measure);
  const curves = [];
  model.root.frame = { x: 0, y: 0, ...scopes.get(model.root).size };
  for (const scope of scopes.values()) scope.emit(curves);
  return curves;
}

/** Splits a link into one piece for each scope that it passes. Those with one key share lanes. */
function route(link, key, scopes) {
  let [from, to] = [link.source, link.target];
  while (from.parent !== to.parent) {
    if (from.level >= to.level) {
      const scope = scopes.get(from.parent);
      scope.connect(scope.nodes.get(from), scope.port(scope.exits, key), key, link);
      from = from.parent;
    } else {
      const scope = scopes.get(to.parent);
      scope.connect(scope.port(scope.entries, key), scope.nodes.get(to), key, link);
      to = to.parent;
    }
  }
  const scope = scopes.get(from.parent);
  scope.connect(scope.nodes.get(from), scope.nodes.get(to), key, link);
}

function newNode(properties) {
  return { x: 0, width: LANE_WIDTH, height: 0, row: 0, above: [], below: [], ...properties };
}

const mean = (values) => values.reduce((a, b) => a + b, 0) / values.length;

class Scope {
  constructor(item) {
    this.item = item;
    this.nodes = new Map(
      item.children.map((child) => [child, newNode({ item: child, id: child.id })]),
    );
    this.entries = new Map();
    this.exits = new Map();
    this.pieces = new Map();
  }

  port(ports, key) {
    if (!ports.has(key)) ports.set(key, newNode({ id: `${ports === this.exits} ${key}` }));
    return ports.get(key);
  }

  connect(from, to, key, link) {
    const id = `${key} ${from.id} ${to.id}`;
    if (!this.pieces.has(id)) this.pieces.set(id, { from, to, key, links: [], lanes: [] });
    this.pieces.get(id).links.push(link);
  }

  arrange(scopes, measure) {
    for (const [item, node] of this.nodes) {
      node.scope = scopes.get(item);
      Object.assign(node, node.scope?.size ?? measure(item));
    }
    this.assignRows();
    this.addLanes();
    for (let sweep = 0; sweep < 5; sweep++) this.sweep(sweep % 2 === 0, true);
    for (const row of this.rows) {
      // only the order counts, since the sweeps above drift apart
      for (const node of row) node.wanted = 0;
      pack(row);
    }
    for (let sweep = 0; sweep < 5; sweep++) this.sweep(sweep % 2 === 1, false);
    this.finish(this.item.parent ? measure(this.item).width : 0);
  }

  /** Folding can make a cycle of layers. The edge that closes one points up. */
  assignRows() {
    const nodes = [...this.nodes.values()];
    const inner = [...this.pieces.values()].filter((piece) => piece.from.item && piece.to.item);
    const leaving = groupBy(inner, (piece) => piece.from);
    const order = [],
      state = new Map(),
      later = new Map(nodes.map((node) => [node, new Set()]));
    const visit = (node) => {
      state.set(node, "open");
      for (const piece of leaving.get(node) ?? []) {
        piece.pointsUp = state.get(piece.to) === "open";
        if (piece.pointsUp) later.get(piece.to).add(node);
        else later.get(node).add(piece.to);
        if (!state.has(piece.to)) visit(piece.to);
      }
      state.set(node, "done");
      order.unshift(node);
    };
    for (const node of nodes) if (!state.has(node)) visit(node);
    for (const node of nodes) node.row = 1;
    for (const node of order) {
      for (const next of later.get(node)) next.row = Math.max(next.row, node.row + 1);
    }
    // What only feeds later rows, such as a mask, moves down to its first reader.
    const all = [...this.pieces.values()],
      readers = new Map(all.map(({ from }) => [from, new Set()]));
    for (const { from, to } of all) readers.get(from).add(to);
    const branches = new Set(
      all.filter(({ from }) => readers.get(from).size > 1).map(({ to }) => to),
    );
    for (const node of order)
      if (branches.has(node)) later.get(node).forEach((next) => branches.add(next));
    for (const node of order.reverse()) {
      const rows = [...later.get(node)].map((next) => next.row);
      if (rows.length && !branches.has(node)) node.row = Math.min(...rows) - 1;
    }
    const last = Math.max(0, ...nodes.map((node) => node.row)) + 1;
    for (const exit of this.exits.values()) exit.row = last;
    this.rows = Array.from({ length: last + 1 }, () => []);
    for (const node of [...this.entries.values(), ...nodes, ...this.exits.values()]) {
      this.rows[node.row].push(node);
    }
  }

  addLanes() {
    const lanes = new Map(),
      joined = new Set();
    const join = (upper, lower, key) => {
      const id = `${key} ${upper.id} ${lower.id}`;
      if (joined.has(id)) return;
      joined.add(id);
      const shift = portOffset(upper, "exits", key) - portOffset(lower, "entries", key);
      upper.below.push({ node: lower, shift: -shift });
      lower.above.push({ node: upper, shift });
    };
    for (const piece of this.pieces.values()) {
      const { from, to, pointsUp } = piece;
      const [first, last] = pointsUp ? [to.row, from.row] : [from.row + 1, to.row - 1];
      for (let row = first; row <= last; row++) {
        const id = `${piece.key} ${row} ${pointsUp ? `${from.id} ${to.id}` : ""}`;
        if (!lanes.has(id)) {
          lanes.set(id, newNode({ row, id, isLane: true }));
          this.rows[row].push(lanes.get(id));
        }
        piece.lanes.push(lanes.get(id));
      }
      const chain = pointsUp ? piece.lanes : [from, ...piece.lanes, to];
      chain.slice(1).forEach((lower, index) => join(chain[index], lower, piece.key));
    }
  }

  /** Moves each node to its neighbours in the row before. Boxes line up first, and then lanes. */
  sweep(goesDown, mayReorder) {
    for (const row of goesDown ? this.rows : [...this.rows].reverse()) {
      for (const node of row) {
        let near = goesDown ? node.above : node.below;
        const isAlike = (other) => other.node.isLane === node.isLane;
        const isInLongLane = node.isLane && [...node.above, ...node.below].some(isAlike);
        if (!mayReorder && (near.some(isAlike) || isInLongLane)) near = near.filter(isAlike);
        node.wanted = near.length ? mean(near.map((other) => other.node.x + other.shift)) : node.x;
        node.weight = node.isLane ? 1 : near.some(isAlike) ? 1e8 : 1e4;
      }
      if (mayReorder) row.sort((a, b) => Math.round(a.wanted - b.wanted));
      pack(row);
    }
  }

  finish(leastWidth) {
    const all = this.rows.flat();
    const left = all.reduce((x, node) => Math.min(x, node.x - node.width / 2), Infinity);
    const right = all.reduce((x, node) => Math.max(x, node.x + node.width / 2), -Infinity);
    const width = all.length ? Math.max(right - left + 2 * MARGIN, leastWidth) : 0;
    for (const node of all) node.x += width / 2 - (left + right) / 2;
    let y = 0;
    this.rows.forEach((row, index) => {
      const height = index ? row.reduce((most, node) => Math.max(most, node.height), 0) : HEADING;
      for (const node of row) Object.assign(node, { top: y, bottom: y + height });
      const isStraightIn = !index && this.entries.size <= 1 && this.rows[1].length === 1;
      y += height + (isStraightIn ? 8 : index === this.rows.length - 2 ? MARGIN + 4 : ROW_GAP);
    });
    this.size = { width, height: Math.max(y - ROW_GAP, 1) };
  }

  emit(curves) {
    const { x, y } = this.item.frame;
    const inset = (node) => (node.item ? (node.bottom - node.top - node.height) / 2 : 0);
    for (const [item, node] of this.nodes) {
      const { width, height } = node;
      item.frame = { x: x + node.x - width / 2, y: y + node.top + inset(node), width, height };
    }
    const pieces = [...this.pieces.values()];
    const exitOf = (piece) => piece.from.x + portOffset(piece.from, "exits", piece.key);
    const arrivals = spread(
      pieces,
      (piece) => piece.lanes.at(piece.pointsUp ? 0 : -1)?.x ?? exitOf(piece),
    );
    for (const piece of pieces) {
      const { from, to, key, links, pointsUp } = piece;
      const ends = Boolean(to.item) && !to.scope?.entries.has(key);
      const [start, end] = [
        exitOf(piece),
        to.x + (ends ? arrivals.get(piece) : portOffset(to, "entries", key)),
      ];
      const lanes = piece.lanes.map((lane) => [lane.x, lane.top, lane.bottom]);
      const runs = [
        [start, from.item ? from.bottom - inset(from) : from.top, from.bottom],
        ...(pointsUp ? lanes.reverse().map(([at, top, bottom]) => [at, bottom, top]) : lanes),
        [end, to.top, to.top + inset(to)],
      ].map(([at, first, last]) => [x + at, y + first, y + last]);
      const starts = Boolean(from.item) && !from.scope?.exits.has(key);
      curves.push({ runs, links, starts, ends, pointsUp });
    }
  }
}

/** Where an edge meets a node, from its centre. */
function portOffset(node, side, key) {
  const port = node.scope?.[side].get(key);
  return port ? port.x - node.width / 2 : 0;
}

/** The least squares from where the nodes want to be, in their order and without overlap. */
function pack(row) {
  const blocks = [];
  let offset = 0;
  row.forEach((node, index) => {
    const before = row[index - 1];
    if (before)
      offset += (before.width + node.width) / 2 + (before.item && node.item ? BOX_GAP : LANE_GAP);
    node.offset = offset;
    let block = { count: 1, weight: node.weight, x: node.wanted - offset };
    while (blocks.length && blocks.at(-1).x > block.x) {
      const other = blocks.pop(),
        weight = other.weight + block.weight;
      const x = (other.x * other.weight + block.x * block.weight) / weight;
      block = { count: other.count + block.count, weight, x };
    }
    blocks.push(block);
  });
  let index = 0;
  for (const { count, x } of blocks) {
    for (const node of row.slice(index, (index += count))) node.x = x + node.offset;
  }
}

/** Gives each bundle of edges into a box a place of its own, on the side that it comes from. */
function spread(pieces, comesFrom) {
  const offsets = new Map();
  for (const [node, arriving] of groupBy(pieces, (piece) => piece.to)) {
    const origins = [...new Set(arriving.map(comesFrom))].sort((a, b) => a - b);
    const room = node.width / 2 - 8,
      step = Math.min(18, (2 * room) / origins.length);
    const straight = origins.findIndex((x) => Math.abs(x - node.x) < 1);
    const fits = straight >= 0 && Math.max(straight, origins.length - 1 - straight) * step < room;
    const middle = fits ? straight : (origins.length - 1) / 2;
    for (const piece of arriving)
      offsets.set(piece, (origins.indexOf(comesFrom(piece)) - middle) * step);
  }
  return offsets;
}

function groupBy(values, keyOf) {
  const groups = new Map();
  for (const value of values) {
    if (!groups.has(keyOf(value))) groups.set(keyOf(value), []);
    groups.get(keyOf(value)).push(value);
  }
  return groups;
}
