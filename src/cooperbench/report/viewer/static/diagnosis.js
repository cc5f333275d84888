// Why an episode failed: on its page, in its row, and over the rows of the list.
"use strict";

const CAUSES = {
  error: "seat in error", unapplied: "patch does not apply", empty_patch: "empty patch", limit: "limit reached",
  fails_alone: "fails alone", conflict: "conflict", fails_together: "fails together", unknown: "cause unknown",
};
const GAPS = {
  expectation: "expectation", communication: "communication", commitment: "commitment",
  implementation: "implementation", none: "no gap found", unmeasured: "gap not measured",
};

const withCode = (text) => text.split("`").map((part, n) => (n % 2 ? h("code", part) : part));
const isByModel = (row) => row.gap_source !== "detectors";

// The cause, which is a fact, and then the gap, which is a reading.
function diagnosisBadges(row) {
  return row.cause && [
    badge("cause", CAUSES[row.cause]), " ",
    row.gap !== "none" && badge(row.gap, GAPS[row.gap] + (isByModel(row) ? " (model)" : "")),
  ];
}

// How many failures have each cause and each gap. A count is a link to those rows.
function diagnosisTotals(rows, address) {
  const failures = rows.filter((row) => row.cause && row.standing === "fail");
  const tally = (filter, words) => Object.keys(words).map((value) => {
    const own = failures.filter((row) => row[filter] === value);
    const byModel = filter === "gap" && own.filter(isByModel).length;
    return own.length > 0 && h("a.badge" + (filter === "gap" ? `.${value}` : ""), { key: value, href: address.with({ standing: "fail", [filter]: value }).href },
      `${words[value]} ${thousands(own.length)}`, byModel > 0 && `, ${byModel} by a model`);
  });
  return failures.length > 0 && h("div.figure.tallies",
    h("span.muted", counted(failures.length, "team failure"), index.unread > 0 && " read so far"),
    h("p", h("span.muted", "Cause"), tally("cause", CAUSES)),
    h("p", h("span.muted", "Gap"), tally("gap", GAPS)));
}

function verdictSection(episode) {
  const { diagnosis: found, row } = episode;
  const why = found?.why ?? row.why;
  const errors = seatsOf(episode).filter((seat) => seat.error && !why?.includes(seat.error))
    .map((seat) => h("p.problem", `${seat.name}: ${seat.error}`));
  if (!found) return (why || errors.length > 0) && h("section", h("p.words", why), errors);
  const quotes = (all) => all.map((quote) => quoteLink(gradedOf(episode), quote));
  const finding = (each, source) => h("div.finding",
    h("p", badge(each.gap, GAPS[each.gap]), " ", withCode(each.summary), " ", h("small.muted", `(${source})`)),
    quotes(each.quotes));
  const { reading } = found;
  return h("section.diagnosis",
    h("h2", "Diagnosis ", diagnosisBadges(row)),
    h("p.words", withCode(why)),
    !why.includes(row.why) && h("p.words.muted", `The verdict: ${row.why}`),
    errors,
    quotes(found.retest?.hunks ?? []),
    // A finding that quotes the conflicting lines shows them already.
    !found.findings.some((each) => each.quotes.some((quote) => quote.path)) && quotes(found.conflicts[0]?.sides ?? []),
    found.findings.map((each) => finding(each, each.kind.replaceAll("_", " "))),
    reading?.finding && finding(reading.finding, `labelled by the model ${reading.model}`),
    reading?.rejected && h("p.muted", `The reading by ${reading.model} was rejected. ${reading.rejected}`),
    found.gap === "none" && h("p.muted.finding", "No gap in the teamwork was found."),
    found.gap === "unmeasured" && h("p.muted.finding", "The gap is not measured: the detectors could not see all of this teamwork."),
    found.unknown.length > 0 && h("p.muted.finding", h("small", found.unknown.join(" "))));
}

// A link to the step of one of the audit's marks.
function markLink(episode, { seat, step, quote, said }) {
  const place = step ? { tab: null, only: null, at: `${seat}-step-${step}`, mark: quote } : { tab: "patches", at: `patch-${seat}` };
  return placeLink("a.quote" + seatColour(gradedOf(episode), seat.split("/").at(-1)), episode, place, h("b", said), h("code", quote));
}

// A link to the words or the lines that are quoted. Lines lead to the step that wrote them, if known.
function quoteLink(episode, { seat, text, message, path, step }) {
  const { name } = episode.seats.find((each) => each.id === seat) ?? { name: seat };
  const said = episode.messages[message] ?? { key: "message", name: `message ${message + 1}` }; // a bundle may lack it
  let place = { tab: null, only: null, at: said.key, mark: text };
  if (path !== null) place = { tab: "patches", at: fileKey(name, path), mark: text };
  const stepKey = `${name}-step-${step}`;
  if (path !== null && episode.timeline.some((item) => item.key === stepKey)) {
    const lines = text.split("\n").sort((a, b) => b.length - a.length);
    place = { tab: null, only: null, at: stepKey, mark: lines.find((line) => line.startsWith("+")) ?? lines[0] };
  }
  return placeLink("a.quote" + seatColour(episode, seat), episode, place,
    h("b", [seat, step && `step ${step}`, path ?? said.name].filter(Boolean).join(", ")),
    h(path === null ? "span" : "code", text));
}
