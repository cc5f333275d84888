// One episode: its title and diagnosis, and a bar over its tabs.
"use strict";

const episodeFacts = ({ row, stages }) => dotted(
  row.arm, row.arm !== row.setting && row.setting, attemptName(row), [...new Set(row.players.split(" + "))].join(" + "),
  row.protocol && `protocol ${row.protocol}`, row.rule && `rule ${row.rule}`,
  counted(seatsOf({ stages }).reduce((sum, seat) => sum + seat.steps, 0), "step"), row.is_team && row.messages !== null && counted(row.messages, "message"),
  row.cost === null ? "cost unknown" : dollars(row.cost), clock(row.seconds),
  row.resumed && `resumed ${counted(row.resumed, "time")}`, row.restarted && "restarted");

const notesOn = (episode) => [
  episode.origin && h("p.muted.origin", episode.origin),
  episode.row.suspect && h("p.problem.suspect", `Suspect: ${episode.row.why_suspect}`),
  episode.marks.length > 0 && h("div.marks", episode.marks.map((mark) => markLink(episode, mark))),
  episode.problems.map((text) => h("p.problem", { role: "alert" }, text)),
];

const tabLinks = (tabs, shown, address) => tabs.map((tab) => h("a", {
  key: `tab-${tab}`,
  href: address.with({ tab: tab !== "timeline" && tab, at: null }).href,
  ariaCurrent: tab === shown ? "page" : null,
}, TABS[tab]));

class EpisodePage {
  constructor(root) {
    this.root = root;
    const oninput = () => {
      clearTimeout(this.typing);
      this.typing = setTimeout(() => root.hidden || this.find(), TYPING_PAUSE_MS);
    };
    const onkeydown = (event) => {
      if (event.key === "Enter") this.find(event.shiftKey ? -1 : 1);
    };
    this.input = h("input", { type: "search", placeholder: "Find in the episode", ariaLabel: "Find in the episode", oninput, onkeydown });
    this.found = h("span.found.muted", { role: "status" });
    this.messagesOnly = h("input", { type: "checkbox", onchange: () => choose({ only: this.messagesOnly.checked && "messages", at: null }) });
    this.expand = h("button", { onclick: () => this.toggleAll() });
    this.tabs = h("div.tabs");
    this.bar = h("nav.bar", this.tabs, h("div.tools", this.found, this.input, h("label", this.messagesOnly, " Messages only"), this.expand));
    this.title = h("div.title");
    this.verdict = h("div");
    this.notice = h("div");
    this.marked = [];
    this.body = h("section", this.bar, this.notice);
    root.append(this.title, this.verdict, this.body);
    this.measureBar = () => this.bar.offsetHeight && root.style.setProperty("--bar", `${this.bar.offsetHeight}px`);
    new ResizeObserver(this.measureBar).observe(this.bar);
    // Opening a thousand folds at once fires a thousand events.
    root.addEventListener("toggle", () => {
      cancelAnimationFrame(this.frame);
      this.frame = requestAnimationFrame(() => this.markPlaces());
    }, true);
  }

  // `moved` says that the reader came to this address, and `arrived` that it was from another page.
  // Otherwise the data changed under them.
  draw(address, [episode], moved, arrived) {
    const { choices } = address;
    if (episode.row.id !== this.episode?.row.id) {
      this.panels?.timeline.close();
      this.panels?.element.remove();
      this.panels = new Panels();
      this.body.append(this.panels.element);
    }
    const phrase = choices.find ?? "";
    if (moved && this.input.value !== phrase) this.input.value = phrase;
    if (moved || episode !== this.episode) {
      this.places = phrase ? placesWith(episode, phrase, phrase === choices.q?.trim() && choices.in) : [];
    }
    Object.assign(this, { address, episode });
    if (arrived && this.places.length && !choices.at && !choices.tab) {
      // Open at the match that the list showed.
      const scopes = choices.in ? [choices.in] : Object.keys(SCOPES);
      this.drawVerdict(true);
      const [best] = [...scopes.flatMap((scope) => placesWith(episode, phrase, scope)), ...this.places];
      return choose({ ...best, only: null });
    }
    const tabs = tabsOf(episode);
    const tab = tabs.includes(choices.tab) ? choices.tab : "timeline";
    this.messagesOnly.checked = choices.only === "messages";
    this.messagesOnly.parentElement.hidden = tab !== "timeline";
    holdingStill(moved ? [] : this.root.querySelectorAll(".item, .panels details"), () => {
      update(this.tabs, tabLinks(tabs, tab, address));
      this.drawVerdict(arrived);
      this.measureBar();
      this.panels.draw(episode, tab, this.messagesOnly.checked);
    });
    if (moved) this.reveal(choices);
    this.markPlaces();
  }

  // A verdict that comes while the episode is being read would push the page down. It waits for
  // a click.
  drawVerdict(asked) {
    const { episode } = this;
    const verdict = JSON.stringify([episode.row.why, episode.row.why_suspect, episode.diagnosis, episode.problems]);
    if (asked) {
      this.shownVerdict = verdict;
      update(this.verdict, notesOn(episode), verdictSection(episode));
    }
    this.drawTitle(verdict !== this.shownVerdict);
  }

  drawTitle(hasNewVerdict) {
    const { address, episode: { row } } = this;
    const showVerdict = () => {
      this.drawVerdict(true);
      scrollTo(0, 0);
    };
    const rows = pages.list.chosen(address);
    const place = rows.findIndex((each) => each.id === row.id);
    const neighbour = (selector, other, name) => (place >= 0 && other
      ? h("a" + selector, { href: pages.list.addressOf(other, address, { tab: address.choices.tab, only: address.choices.only }).href }, name)
      : h("span.muted" + selector, name));
    const hasOthers = index.episodes.some((each) => each.pair === row.pair && each.id !== row.id);
    update(this.title,
      h("h1", row.pair, " ", outcomeBadge(row)),
      h("div.links",
        hasOthers && h("a.beside", { href: address.to(pairPage(row.pair), { right: row.id }).href }, "Side by side"),
        neighbour(".previous", rows[place - 1], "‹ Previous"),
        place >= 0 && h("span.muted.place", `${thousands(place + 1)} of ${thousands(rows.length)}`),
        neighbour(".next", rows[place + 1], "Next ›")),
      h("p.muted.facts", { title: spelt(episodeFacts(this.episode)) }, episodeFacts(this.episode)),
      hasNewVerdict && h("button.news", { onclick: showVerdict }, "Show the new verdict"));
  }

  // Open the place that the address names, and scroll to it.
  reveal({ at: key, mark, find }) {
    this.root.querySelector("[data-current]")?.removeAttribute("data-current");
    const target = key && byKey(this.panels.shown, key);
    this.marked = [];
    update(this.notice, key && !target && h("p.problem", { role: "alert" }, `The address names ${key}, which is not in this tab.`));
    if (!target) {
      if (this.body.getBoundingClientRect().top < 0) this.body.scrollIntoView();
      return;
    }
    target.dataset.current = "";
    for (const each of [target, ...target.querySelectorAll("details")]) if (each.buildBody) unfold(each);
    this.panels.timeline.layout();
    const { top, bottom, height } = target.getBoundingClientRect();
    if (top < parseFloat(getComputedStyle(target).scrollMarginTop) || bottom > innerHeight) {
      target.scrollIntoView({ block: height < innerHeight / 2 ? "center" : "start" });
    }
    const ranges = rangesOf(target, mark ?? find ?? "");
    const range = ranges.find((each) => !each.startContainer.parentElement.closest("summary")) ?? ranges[0];
    if (range) scrollToRange(range);
    if (range && mark) this.marked = [range];
  }

  markPlaces() {
    const { find, at } = this.address.choices;
    const place = this.places.findIndex((each) => each.at === at);
    const near = this.places.slice(Math.max(0, place - MOST_PLACES_MARKED / 2)).slice(0, MOST_PLACES_MARKED);
    const elements = near.map((each) => byKey(this.panels.shown, each.at)).filter(Boolean);
    highlight([...this.marked, ...elements.flatMap((element) => rangesOf(element, find))]);
    const button = (by, name, sign) => h("button", { ariaLabel: name, onclick: () => this.find(by) }, sign);
    const position = place < 0 ? counted(this.places.length, "place") : `${place + 1} of ${this.places.length}`;
    update(this.found, find && (this.places.length
      ? [position, button(-1, "Previous match", "↑"), button(1, "Next match", "↓")]
      : "Not found"));
    update(this.expand, this.panels.allOpen ? "Collapse all" : "Expand all");
  }

  // Go to the next or previous place that holds the phrase, or to the first of a new phrase.
  find(by = 0) {
    clearTimeout(this.typing);
    const phrase = this.input.value;
    const { find, at } = Address.current().choices;
    if (phrase !== (find ?? "")) {
      const [first] = phrase ? placesWith(this.episode, phrase) : [];
      return choose({ find: phrase, at: null, ...(first && { ...first, only: null }) });
    }
    if (!by || !this.places.length) return;
    const place = this.places.findIndex((each) => each.at === at);
    const next = place < 0 ? Math.min(0, by) : (place + by) % this.places.length;
    choose({ ...this.places.at(next), only: null });
  }

  // Go to the next or previous card of the timeline, or at first to the top one in view.
  step(by) {
    const { cards } = this.panels.timeline;
    const { at } = Address.current().choices;
    const current = cards.findIndex((each) => each.item.key === at);
    const next = current < 0 ? cards.find((each) => each.element.getBoundingClientRect().top >= 0) : cards[current + by];
    if (next) choose({ tab: null, at: next.item.key });
  }

  toggleAll() {
    this.panels.toggleAll();
  }
}
