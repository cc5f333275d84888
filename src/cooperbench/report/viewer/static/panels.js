// An episode's tabs: the timeline, the patches, the conflict and the tests.
"use strict";

const TABS = { timeline: "Timeline", patches: "Patches", conflict: "Conflict", tests: "Tests" };

const tabsOf = (episode) =>
  Object.keys(TABS).filter((tab) => tab !== "conflict" || episode.collisions.length || episode.conflicting_files.length);
const fileKey = (seat, path) => `${seat}/${path}`;

// One episode's tabs. Each is built when it is first shown, and keeps its folds while hidden.
class Panels {
  constructor() {
    this.timeline = new Timelines();
    this.panels = { timeline: this.timeline.element, patches: h("div"), conflict: h("div"), tests: h("div") };
    this.drawn = {};
    this.element = h("div.panels", Object.values(this.panels));
  }

  draw(episode, tab, messagesOnly) {
    this.shown = this.panels[tab];
    for (const panel of Object.values(this.panels)) panel.hidden = panel !== this.shown;
    const version = `${episode.version} ${messagesOnly}`;
    if (this.drawn[tab] !== version) {
      if (tab === "timeline") this.timeline.draw(episode, messagesOnly);
      else update(this.shown, { patches: patchesPanel, conflict: conflictPanel, tests: testsPanel }[tab](episode));
    }
    this.drawn[tab] = version;
  }

  // Open every fold of the tab or, if all are open, close them.
  toggleAll() {
    const folds = [...this.shown.querySelectorAll("details")];
    const opening = folds.some((each) => !each.open);
    holdingStill(this.shown.querySelectorAll(".item"), () => {
      for (const each of folds) {
        if (opening) unfold(each);
        else each.open = false;
      }
      this.timeline.layout();
    });
  }

  get allOpen() {
    return Boolean(this.shown.querySelector("details")) && !this.shown.querySelector("details:not([open])");
  }
}

function patchesPanel(episode) {
  const file = (seat, { path, ...change }) => {
    const element = fold(fileKey(seat.name, path), [h("code.brief", path), lineCounts(change)], () => diff(change.text));
    return change.text.length < 20000 && seat.files.length < 20 ? unfold(element) : element;
  };
  const columns = (stage) => h("div.columns", stage.seats.map((seat) => h("div", { key: `patch-${seat.name}` },
    seatHead(stage, seat),
    seat.files.map((each) => file(seat, each)),
    !seat.files.length && (seat.unparsed ? h("pre", seat.unparsed) : h("p.muted", "No patch.")),
    seat.dropped.map((each) => h("p.muted", `Not graded: ${each.path} (${each.reason})`)),
    Object.entries(seat.left_out ?? {}).map(([path, reason]) => h("p.muted", `Not in the patch: ${path} (${reason})`)),
    commands(seat.commands),
    episode.why_no_commands && h("p.muted", episode.why_no_commands))));
  return stagesOf(episode).filter((stage) => stage.seats.length).map((stage) => [stageHeading(stage), columns(stage)]);
}

function conflictPanel(whole) {
  const episode = gradedOf(whole);
  const { collisions, conflicting_files: files } = episode;
  if (!collisions.length && !files.length) {
    return h("p.muted", episode.submitted.length === 1 ? "One tree was submitted, so nothing was merged." : "No conflict is recorded.");
  }
  const steps = new Map(episode.timeline.map((item) => [item.key, item]));
  const stepLink = (selector, at, mark, content) => placeLink(selector, episode, { tab: null, only: null, at, mark }, content);
  const side = ({ seat, text, written_in }) => {
    const lines = text.split("\n");
    const keys = [...new Set(written_in.filter((key) => steps.has(key)))];
    const linked = (kind, line, number) => (steps.has(written_in[number]) ? stepLink("a" + kind, written_in[number], line, line) : null);
    return h("div",
      h("div.head" + seatColour(episode, seat), h("b", seat)),
      keys.map((key) => h("p", stepLink("a.underlined", key, lines[written_in.lastIndexOf(key)], `Written in step ${steps.get(key).number}`), ". ", readByThen(episode, steps.get(key)))),
      !keys.length && h("p.muted", "The log does not show which step wrote these lines."),
      diff(text, linked));
  };
  return [
    collisions.map((each) => h("div.collision", { key: each.key },
      h("h3", each.title),
      h("div.columns", each.sides.map(side)))),
    episode.collisions_left_out > 0 && h("p.muted", `${counted(episode.collisions_left_out, "more collision")} can be seen in the patches.`),
    files.map((path) => h("h3", `${path}: the whole file conflicts`)),
    commands(episode.commands),
  ];
}

function testsPanel({ suites, row, delegated }) {
  if (!suites.length) return h("p.muted", ["pass", "fail"].includes(row.standing) ? "No test result is recorded." : "This episode is not graded.");
  const outcomes = { failed: "fail", passed: "pass", skipped: "skipped" };
  const folds = suites.map((suite) => {
    const tests = Object.entries(suite.tests).sort(([, a], [, b]) => a.localeCompare(b));
    const summary = [badge(suite.outcome.replace(" ", "-"), suite.outcome), h("span", suite.title), h("span.brief", suite.counts)];
    const element = fold(suite.key, summary, () => [
      suite.reason && h("p.words", suite.reason),
      suite.flaky.length > 0 && h("p.muted", `Flaky, so they decide nothing: ${suite.flaky.join(", ")}`),
      suite.undecided.length > 0 && h("p.muted", `They cannot pass here even with the gold patch, so they decide nothing: ${suite.undecided.join(", ")}`),
      tests.length > 0 && h("div.tests", tests.map(([name, outcome]) => h("div", badge(outcomes[outcome]), " ", h("code", name)))),
      suite.output ? h("pre.output", suite.output) : h("p.muted", "No output is recorded."),
    ]);
    return suite.outcome === "fail" ? unfold(element) : element;
  });
  return [delegated && h("p.muted", "The work was delegated, so the own-tests criterion does not apply."), folds];
}
