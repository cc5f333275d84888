// Two episodes of one pair, side by side: by default a solo one beside a team's.
"use strict";

const SIDES = ["left", "right"];

class PairPage {
  constructor(root) {
    this.root = root;
    this.title = h("h1");
    this.tabs = h("div.tabs");
    this.expand = h("button", { onclick: () => this.toggleAll() }, "Expand or collapse all");
    this.sides = SIDES.map((name) => ({
      select: h("select", { ariaLabel: `The episode on the ${name}`, onchange: (event) => this.pick(name, event.target.value) }),
      about: h("div"),
      body: h("div.side"),
    }));
    const bar = h("nav.bar", this.tabs, h("div.tools", this.expand));
    root.append(this.title,
      h("div.sides", this.sides.map(({ select, about }) => h("section", select, about))),
      h("section", bar, h("div.sides", this.sides.map(({ body }) => body))));
    new ResizeObserver(() => root.style.setProperty("--bar", `${bar.offsetHeight}px`)).observe(bar);
  }

  static episodesOf(address) {
    return index.episodes.filter((row) => pairPage(row.pair) === address.page);
  }

  // The two episodes to show: those of the address, or else the likeliest to be compared.
  static idsFor(address) {
    const rows = PairPage.episodesOf(address);
    const [left, right] = SIDES.map((side) => rows.find((row) => row.id === address.choices[side]));
    const isSolo = (row) => !row.is_team;
    const counterpart = (of) => {
      const likeness = (row) =>
        8 * Number(isSolo(row) !== isSolo(of)) + 4 * Number(row.arm !== of.arm) +
        2 * Number(row.players.split(" + ")[0] === of.players.split(" + ")[0]) + Number(row.repeat === of.repeat);
      return rows.filter((row) => row !== of).sort((a, b) => likeness(b) - likeness(a))[0] ?? of;
    };
    if (!rows.length) return [];
    if (left) return [left.id, (right ?? counterpart(left)).id];
    const given = right ?? rows.find((row) => !isSolo(row)) ?? rows[0];
    const other = counterpart(given);
    return isSolo(given) ? [given.id, other.id] : [other.id, given.id];
  }

  pick(side, id) {
    choose({ left: this.sides[0].id, right: this.sides[1].id, [side]: id });
  }

  draw(address, episodes, moved) {
    const tabs = Object.keys(TABS).filter((tab) => episodes.some((episode) => tabsOf(episode).includes(tab)));
    const tab = tabs.includes(address.choices.tab) ? address.choices.tab : "timeline";
    const rows = PairPage.episodesOf(address);
    highlight([]);
    holdingStill(moved ? [] : this.root.querySelectorAll(".item, .panels details"), () => {
      update(this.title, episodes[0].row.pair);
      update(this.tabs, tabLinks(tabs, tab, address));
      this.sides.forEach((side, n) => this.drawSide(side, episodes[n], rows, tab, address));
    });
  }

  drawSide(side, episode, rows, tab, address) {
    const { row } = episode;
    if (side.id !== row.id) {
      side.panels?.timeline.close();
      Object.assign(side, { id: row.id, panels: new Panels() });
      side.body.replaceChildren(side.panels.element);
    }
    update(side.select, rows.map((each) => h("option", { key: each.id, value: each.id }, dotted(each.arm, attemptName(each), each.standing, each.suspect && "suspect"))));
    side.select.value = row.id;
    update(side.about,
      h("p", outcomeBadge(row), " ", diagnosisBadges(row), " ", h("a", { href: address.to(row.id).href }, "Open the episode")),
      h("p.muted", episodeFacts(episode)),
      h("p.words", row.why),
      notesOn(episode));
    side.body.style.setProperty("--seats", tab === "timeline" || tab === "patches" ? Math.min(2, Math.max(1, ...episode.stages.map((each) => each.seats.length))) : 1);
    side.panels.draw(episode, tab, false);
  }

  toggleAll() {
    for (const side of this.sides) side.panels.toggleAll();
  }
}
