// Finds items by name, operation, shape or the text of their statements.

const MOST_MATCHES_LISTED = 100;

/** What to look in, best first. Every word of a query must occur. */
function textsOf(item) {
  const names = [item.title, item.caption, item.name].join(" ");
  const weights = item.constants.map((constant) => constant.name).join(" ");
  const rest = [item.details, item.results, item.text ?? [], item.constants.map((c) => c.text)];
  const own = `${names} ${weights}`;
  return [names, own, `${own} ${rest.flat(2).join(" ")}`].map((text) => text.toLowerCase());
}

function matchesOf(model, query) {
  const whole = query.trim().toLowerCase(),
    words = whole.split(/\s+/),
    ranked = [[], [], [], []];
  for (const item of whole ? model.items.slice(1) : []) {
    item.texts ??= textsOf(item);
    const rank = item.texts.findIndex((text) => words.every((word) => text.includes(word)));
    const isExact = [item.title, item.name].some((text) => text.toLowerCase() === whole);
    if (rank >= 0) ranked[isExact ? 0 : rank + 1].push(item);
  }
  // A name also stands in the text of each reader, which would crowd the list.
  const named = ranked.slice(0, -1).flat();
  return named.length ? named : ranked.at(-1);
}

class Search {
  constructor(page) {
    this.page = page;
    this.input = build(
      byId("search"),
      {
        oninput: () => this.update(),
        onfocus: () => this.list(),
        onblur: () => {
          byId("matches").hidden = true;
        },
        onkeydown: (event) => this.press(event),
      },
      [],
    );
    // The field keeps the focus, or the list would close before the click.
    byId("matches").addEventListener("mousedown", (event) => event.preventDefault());
  }

  start(query) {
    this.input.value = query;
    this.update();
    if (query) this.input.focus();
  }

  update() {
    [this.matches, this.current] = [matchesOf(this.page.model, this.input.value), -1];
    this.page.mark(this.matches);
    this.list();
  }

  list() {
    const first = Math.max(0, this.current + 1 - MOST_MATCHES_LISTED),
      count = this.matches.length;
    const row = (item, index) =>
      html(
        "div",
        {
          class: `match ${first + index === this.current ? "current" : ""}`,
          onclick: () => {
            this.go(first + index);
            this.input.blur();
          },
        },
        html("b", {}, shortened(item.title, 40)),
        " ",
        html("span", { class: "soft" }, shortened(item.name, 64)),
      );
    byId("matches").hidden = !this.input.value.trim();
    fill(
      byId("matches"),
      html("div", { class: "soft" }, `${grouped(count)} ${count === 1 ? "match" : "matches"}`),
      this.matches.slice(first, first + MOST_MATCHES_LISTED).map(row),
    );
    byId("matches").querySelector(".current")?.scrollIntoView({ block: "nearest" });
  }

  go(index) {
    if (!this.matches.length) return;
    this.current = (index + this.matches.length) % this.matches.length;
    this.page.reveal(this.matches[this.current]);
    this.list();
  }

  press(event) {
    event.stopPropagation();
    const goesBack = event.key === "ArrowUp" || (event.key === "Enter" && event.shiftKey);
    if (goesBack || event.key === "Enter" || event.key === "ArrowDown") {
      event.preventDefault();
      this.go(goesBack ? Math.max(this.current, 0) - 1 : this.current + 1);
    } else if (event.key === "Escape") {
      this.start("");
      this.input.blur();
    }
  }
}
