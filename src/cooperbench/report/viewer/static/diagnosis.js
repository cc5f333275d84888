// Why an episode failed: on its page, in its row, and over the rows of the list.
"use strict";

const GAPS = ["expectation", "communication", "commitment", "implementation"];

const withCode = (text) => text.split("`").map((part, n) => (n % 2 ? h("code", part) : part));

function diagnosisBadges(row) {
  return badge(row.gap, row.gap_source === "detectors" ? row.gap : `${row.gap} (model)`);
}

function diagnosisTotals(rows) {
  const labelled = rows.filter((row) => row.gap);
  return labelled.length > 0 && h("div.figure.tallies",
    h("p", h("span.muted", `Of ${counted(labelled.length, "team failure")}:`),
      GAPS.map((gap) => badge(gap, `${labelled.filter((row) => row.gap === gap).length} ${gap}`))));
}

function verdictSection(episode) {
  const { diagnosis: found, row } = episode;
  const errors = episode.seats.filter((seat) => seat.error && !row.why?.includes(seat.error))
    .map((seat) => h("p.problem", `${seat.id}: ${seat.error}`));
  if (!found) return (row.why || errors.length > 0) && h("section", h("p.words", row.why), errors);
  const finding = (each, source) => h("div.finding",
    h("p", badge(each.gap), " ", withCode(each.summary), " ", h("small.muted", `(${source})`)),
    each.quotes.map((quote) => quoteLink(episode, quote)));
  const { reading } = found;
  return h("section.diagnosis",
    h("h2", "Diagnosis ", diagnosisBadges({ gap: found.gap, gap_source: found.source })),
    h("p.words", found.why),
    errors,
    found.findings.map((each) => finding(each, each.kind.replaceAll("_", " "))),
    reading?.finding && finding(reading.finding, `labelled by the model ${reading.model}`),
    reading?.rejected && h("p.muted", `The reading by ${reading.model} was rejected. ${reading.rejected}`));
}

// A link to the words or the lines that a finding quotes, which are marked there.
function quoteLink(episode, quote) {
  const inPatch = quote.path !== null;
  const place = inPatch ? { tab: "patches", at: fileKey(quote.seat, quote.path) } : { tab: null, at: `message-${quote.message + 1}` };
  return placeLink("a.quote" + seatColour(episode, quote.seat), episode, { ...place, mark: quote.text },
    h("b", `${quote.seat}, ${quote.path ?? `message ${quote.message + 1}`}`),
    h(inPatch ? "code" : "span", quote.text));
}
