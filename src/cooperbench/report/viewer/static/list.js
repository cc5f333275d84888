// The first page: totals, filters, and a row for each episode or for each pair.
"use strict";

const PAGE_ROWS = 100;
const TYPING_PAUSE_MS = 250;
const FILTERS = {
  arm: "Arm", standing: "Outcome", repo: "Repository", lost_at: "Lost at", cause: "Cause",
  gap: "Gap", suspect: "Suspect", run: "Run", setting: "Setting", players: "Pairing", protocol: "Protocol", repeat: "Repeat",
};
// The run's index declares the metrics, so a new one needs nothing here.
const columns = () => ({
  standing: ["Outcome", outcomeBadge],
  pair: ["Pair"],
  arm: ["Arm", (row) => row.arm],
  cause: ["Diagnosis", diagnosisBadges],
  messages: ["Messages", (row) => row.messages],
  ...Object.fromEntries(index.metrics.map(([name, label, unit]) => [name, [label, (row) => measured(row[name], unit), `.metric.${unit.replaceAll(" ", "-")}`]])),
});

function measured(value, unit) {
  if (unit === "dollars") return dollars(value);
  if (value === null) return "";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (unit === "seconds") return clock(value);
  return unit === "share" ? `${Math.round(100 * value)}%` : thousands(value);
}

const REMEDIES = { union: "union\u00a0merge", resolver: "resolver" };

function outcomeBadge(row) {
  const words = [row.standing, row.one_patch && "one\u00a0patch", row.standing === "pass" && REMEDIES[row.merge_strategy], row.suspect && "suspect"];
  return badge(row.standing + (row.suspect ? ".suspect" : ""), words.filter(Boolean).join(", "));
}

// What tells an episode from the others of its pair and arm.
const attemptName = (row) => dotted(index.runs > 1 && row.run !== row.arm && row.run, row.repeat > 1 && `repeat ${row.repeat}`);
const collator = new Intl.Collator("en", { numeric: true });

class ListPage {
  constructor(root) {
    this.root = root;
    this.search = new RunSearch("", "");
    const set = (name) => (event) => choose({ [name]: event.target.value, rows: null });
    const oninput = (event) => {
      clearTimeout(this.typing);
      this.typing = setTimeout(() => {
        this.typing = null;
        if (!root.hidden) set("q")(event);
      }, TYPING_PAUSE_MS);
    };
    this.input = h("input", { type: "search", placeholder: "Search pairs, messages, code", ariaLabel: "Search the run", oninput });
    this.scope = h("select", { ariaLabel: "Where to look", onchange: set("in") },
      h("option", { value: "" }, "Everywhere"),
      Object.entries(SCOPES).map(([value, name]) => h("option", { value }, `In ${name.toLowerCase()}`)));
    this.selects = Object.entries(FILTERS).map(([name, label]) => h("select", { name, ariaLabel: label, onchange: set(name) }));
    this.totals = h("div.figures");
    this.results = h("section");
    root.append(this.totals, h("div.filters", this.input, this.scope, this.selects), this.results);
  }

  // The episodes that the address chooses, in its order.
  chosen({ choices }) {
    const [phrase, scope] = [choices.q?.trim() ?? "", Object.hasOwn(SCOPES, choices.in) ? choices.in : ""];
    if (phrase !== this.search.phrase || scope !== this.search.scope) {
      this.search.abandoned = true;
      this.search = new RunSearch(phrase, scope);
    }
    this.search.run(index, redraw);
    const words = phrase.toLowerCase().split(/\s+/);
    const isNamed = (row) => {
      const name = `${row.pair} ${row.arm} ${row.why ?? ""}`.toLowerCase();
      return words.every((word) => name.includes(word));
    };
    const filters = Object.keys(FILTERS).filter((name) => choices[name]);
    const rows = index.episodes.filter((row) =>
      filters.every((name) => String(row[name]) === choices[name]) &&
      (!phrase || this.search.hits.has(row.id) || (!scope && isNamed(row))));
    const column = choices.sort?.replace(/^-/, "");
    if (!Object.hasOwn(columns(), column)) return rows;
    const sign = choices.sort.startsWith("-") ? -1 : 1;
    const compare = (a, b) => (typeof (a ?? b) !== "string" ? (a ?? -1) - (b ?? -1) : collator.compare(a ?? "", b ?? ""));
    return rows.sort((a, b) => sign * compare(a[column], b[column]));
  }

  // An episode's address. It opens at what the search found in it.
  addressOf(row, address, choices = {}) {
    return address.to(row.id, { find: this.search.hits.has(row.id) && this.search.phrase, ...choices });
  }

  draw(address, episodes, moved) {
    this.drawFilters(address.choices, moved);
    holdingStill(moved || !scrollY ? [] : this.results.querySelectorAll("tbody tr"), () => this.drawRows(address));
  }

  drawRows(address) {
    const { choices } = address;
    const rows = this.chosen(address);
    const limit = Number(choices.rows) || PAGE_ROWS;
    const pairs = choices.by === "pair" ? Map.groupBy(rows, (row) => row.pair) : null;
    const tab = (name, by) => h("a", { href: address.with({ by, rows: null }).href, ariaCurrent: choices.by === by ? "page" : null }, name);
    update(this.totals, index.unlisted
      ? h("div.figure", h("span.muted", "Totals"), h("b", "…"), h("small.muted", `${counted(index.unlisted, "episode")} still to be listed`))
      : totals(rows, address));
    update(this.results,
      h("nav", tab("Episodes"), tab("Pairs by arm", "pair"), h("span.muted.count", { role: "status" }, this.count(rows))),
      h("div.scroll", pairs ? this.pairTable([...pairs].slice(0, limit), rows, address) : this.episodeTable(rows.slice(0, limit), address)),
      !rows.length && this.search.done && !this.search.unread && !index.unlisted && h("p.muted", "No episode matches. ", h("a", { href: "#?" }, "Show all")),
      (pairs?.size ?? rows.length) > limit && h("button.more", { onclick: () => choose({ rows: limit + PAGE_ROWS }) }, "Show more"));
  }

  count(rows) {
    const { done, unread, problem } = this.search;
    return dotted(
      `${thousands(rows.length)} of ${counted(index.episodes.length + index.unlisted, "episode")}`,
      problem ? `the search failed: ${problem}` : !done && "searching…",
      unread && `${thousands(unread)} not searched yet`);
  }

  drawFilters(choices, moved) {
    if (moved && this.input.value !== (choices.q ?? "") && !this.typing) this.input.value = choices.q ?? "";
    this.scope.value = this.search.scope;
    this.scope.hidden = !choices.q;
    for (const select of this.selects) {
      const chosen = choices[select.name] ?? "";
      const present = new Set(index.episodes.map((row) => String(row[select.name] ?? "")));
      const values = [...new Set([...present, chosen])].filter(Boolean).sort(collator.compare);
      update(select, h("option", { value: "" }, `${FILTERS[select.name]}: all`),
        values.map((value) => h("option", { key: value, value }, wordsFor(select.name, value))));
      if (select.value !== chosen) select.value = chosen;
      const repeatsArms = select.name !== "arm" && index.arms.every((arm) => present.has(arm));
      select.hidden = !chosen && (present.size < 2 || repeatsArms);
    }
  }

  episodeTable(rows, address) {
    const { sort } = address.choices;
    const shown = Object.entries(columns());
    const heading = ([name, [label, , kind = ""]]) => h("th." + name + kind, { ariaSort: { [name]: "ascending", [`-${name}`]: "descending" }[sort] ?? null },
      h("button", { onclick: () => choose({ sort: sort === name ? `-${name}` : name }) }, label));
    return h("table.episodes",
      h("thead", h("tr", shown.map(heading))),
      h("tbody", rows.map((row) => h("tr", { key: row.id, onclick: followRowLink },
        shown.map(([name, [, cell, kind = ""]]) => h("td." + name + kind, cell ? cell(row) : this.pairCell(row, address)))))));
  }

  pairCell(row, address) {
    const hit = this.search.hits.get(row.id);
    return [
      h("a.open", { href: this.addressOf(row, address).href }, row.pair), " ", h("span.muted", attemptName(row)),
      row.why && h("div.why", { title: spelt(row.why) }, row.why),
      hit && h("div.why.excerpt", h("b", SCOPES[hit[0]], " "), marked(hit[1], this.search.phrase)),
    ];
  }

  pairTable(pairs, rows, address) {
    const present = new Set(rows.map((row) => row.arm));
    const arms = index.arms.filter((arm) => present.has(arm));
    const chip = (row) => h("a.chip", { href: this.addressOf(row, address).href, title: spelt(dotted(attemptName(row), row.why)) }, outcomeBadge(row));
    return h("table.pairs",
      h("thead", h("tr", h("th", "Pair"), arms.map((arm) => h("th", arm)))),
      h("tbody", pairs.map(([pair, own]) => h("tr", { key: pair, onclick: followRowLink },
        h("td", h("a.open", { href: address.to(pairPage(pair)).href }, pair)),
        arms.map((arm) => h("td.chips", own.filter((row) => row.arm === arm).map(chip)))))));
  }

  step(by) {
    const links = [...this.results.querySelectorAll("a.open")];
    links[Math.max(0, links.indexOf(document.activeElement) + by)]?.focus();
  }
}

function wordsFor(filter, value) {
  const words = { lost_at: CRITERIA, cause: CAUSES, gap: GAPS, suspect: { true: "suspect", false: "not suspect" } }[filter] ?? {};
  return Object.hasOwn(words, value) ? words[value] : value;
}

// A click on a row does what a click on its link would, in one tab only.
function followRowLink(event) {
  if (event.target.closest("a") || !getSelection().isCollapsed) return;
  const { href } = event.currentTarget.querySelector("a.open");
  if (event.ctrlKey || event.metaKey || event.shiftKey) open(href, "_blank", "noopener");
  else location.href = href;
}

function marked(text, phrase) {
  return text.split(new RegExp(`(${literal(phrase)})`, "i")).map((part, n) => (n % 2 ? h("mark", part) : part));
}

// Each arm's pass rate among `rows`, and how their failures were diagnosed.
function totals(rows, address) {
  const filtered = rows.length < index.episodes.length;
  const arms = Map.groupBy(rows, (row) => row.arm);
  const figures = index.arms.filter((arm) => arms.has(arm)).map((arm) => {
    const own = arms.get(arm);
    const count = (standing) => own.filter((row) => row.standing === standing).length;
    const errors = count("error") + count("unfinished"); // as `report` counts them
    const judged = count("pass") + count("fail") + errors;
    const onePatch = own.filter((row) => row.one_patch).length;
    const suspect = own.filter((row) => row.suspect && row.standing === "pass").length;
    const notes = [
      `${thousands(count("pass"))} of ${thousands(judged)} ${filtered ? "shown " : ""}passed`,
      onePatch && `${onePatch} by one patch alone`,
      suspect && `${suspect} suspect`,
      errors && counted(errors, "error") + (count("unfinished") ? ` (${count("unfinished")} unfinished)` : ""),
      count("ungraded") && `${count("ungraded")} ungraded`,
    ];
    const rate = count("pass") + count("fail") ? `${((100 * count("pass")) / judged).toFixed(1)}%` : "–";
    return h("div.figure", { key: arm }, h("span.muted", arm), h("b", rate), h("small.muted", notes.filter(Boolean).join(", ")));
  });
  const pairSets = new Set([...arms.values()].map((own) => [...new Set(own.map((row) => row.pair))].sort().join()));
  const caution = !filtered && pairSets.size > 1 &&
    h("p.muted", "The arms do not cover the same pairs. ", h("code", "cooperbench report"), " compares them on those that they share.");
  return [figures, diagnosisTotals(rows, address), caution];
}
