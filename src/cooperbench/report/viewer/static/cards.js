// The cards of a timeline: steps, messages and events.
"use strict";

const LONGEST_PROSE = 600; // characters of a reply that are shown unfolded

function card(item, episode) {
  const build = { step: stepCard, sent: sentCard, read: readCard, event: eventCard }[item.type];
  const time = item.time && h("time", clock(Math.max(0, item.time - episode.started)));
  return build(item, episode, time);
}

function sentCard(item, episode, time) {
  const message = episode.messages[item.message];
  return h("div.item.message" + seatColour(episode, item.seat), { key: item.key },
    h("div.meta",
      placeLink("a", episode, { at: item.key }, h("b", `${item.message + 1}. `, h("span.who", `${item.seat} `), `To ${message.to}`)),
      badge(message.channel && "channel", message.channel),
      message.fate && h("span.badge" + (message.fate === "not read yet" ? "" : ".unread"), message.fate),
      time),
    h("div.markdown", markdown(message.markdown)));
}

function readCard(item, episode, time) {
  const { sender } = episode.messages[item.message];
  return h("div.item.read" + seatColour(episode, sender), { key: item.key },
    h("div.meta", h("span", h("span.who", `${item.seat}: `), "Reads ", messageLink(episode, item.message), `, from ${sender}`), time));
}

function messageLink(episode, number) {
  const { key, name } = episode.messages[number];
  return placeLink("a.underlined", episode, { tab: null, at: key }, name);
}

function eventCard(item, episode, time) {
  const summary = [h("span.tool", item.kind), h("span.brief", item.text.slice(0, 200).replaceAll("\n", " · ")), time];
  return h("div.item.event" + seatColour(episode, item.seat), { key: item.key }, fold("text", summary, () => h("pre", item.text)));
}

function stepCard(step, episode, time) {
  const aside = (label, text, body = () => h("pre", text)) =>
    text && fold(label, [h("span.tool", label), h("span.brief", text.slice(0, 200))], body);
  const prose = () => h("div.markdown", markdown(step.markdown));
  let words = aside(step.role, step.text);
  if (step.role === "agent" && step.text) words = step.text.length < LONGEST_PROSE ? prose() : aside("says", step.text, prose);
  const link = step.number && placeLink("a.number", episode, { at: step.key }, step.number);
  if (link) link.ariaLabel = `${step.seat}, step ${step.number}`;
  return h("div.item.step" + seatColour(episode, step.column ?? step.seat), { key: step.key },
    link,
    aside("thinking", step.reasoning),
    words,
    step.calls.map((call, n) => callFold(call, n, n === 0 && time)),
    step.calls.length > 1 && !step.calls[0].has_id &&
      h("p.about.muted", "This log has no ids for calls, so these outputs are paired by their order, which may be wrong."),
    step.diff && fold("diff", [h("span.tool", "changed"), h("code.brief", step.diff.brief), lineCounts(step.diff)], () => diff(step.diff.text)),
    episode.marks.some((mark) => `${mark.seat}-step-${mark.step}` === step.key) && h("p.blame", badge("suspect")),
    step.collision && h("p.blame",
      placeLink("a.badge.fail", episode, { tab: "conflict", at: step.collision }, "wrote conflicting lines"), " ",
      readByThen(episode, step)),
    step.number && h("div.about", stepFacts(step), commands(step.commands)));
}

function callFold(call, number, time) {
  const summary = [
    h("span.tool", call.name), h("code.brief", call.diff?.brief ?? call.brief), call.diff && lineCounts(call.diff),
    call.status ? badge("fail", `exit ${call.status}`) : null, time,
  ];
  return fold(`call-${number}`, summary, () => [
    call.diff ? diff(call.diff.text) : h("pre.input", call.input),
    call.output ? h("pre.output", call.output) : h("p.muted.silent", call.output === null ? "No output is recorded." : "No output."),
  ]);
}

const lineCounts = ({ added, removed }) => h("span.counts", h("span.plus", `+${added}`), " ", h("span.minus", `−${removed}`));

function stepFacts({ number, tokens, cost }) {
  return h("p.muted", dotted(
    `Step ${number}`,
    tokens ? `${thousands(tokens.input_tokens)} tokens in, ${thousands(tokens.output_tokens)} out` : "tokens not recorded",
    cost === null ? "cost not recorded" : dollars(cost, 4)));
}

// What a seat had been told when it took a step.
function readByThen(episode, { seat, read, unread, unknown }) {
  const links = (numbers) => numbers.map((number, n) => [n > 0 && ", ", messageLink(episode, number)]);
  return h("span.known",
    read.length > 0 && [`By then ${seat} had read `, links(read), ". "],
    !read.length && !unknown.length && `By then ${seat} had read no message. `,
    unread.length > 0 && ["Sent to it, and not read by then: ", links(unread), ". "],
    unknown.length > 0 && [`The log does not say whether ${seat} had read `, links(unknown), "."]);
}

// Commands for a terminal, each with a button that copies it.
function commands(offers) {
  const copy = (line) => async ({ currentTarget: button }) => {
    getSelection().selectAllChildren(button.previousSibling);
    try {
      await navigator.clipboard.writeText(line);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Press Ctrl-C"; // the browser keeps its clipboard from this page
    }
    setTimeout(() => { button.textContent = "Copy"; }, 2000);
  };
  return offers.map(({ line, caution }) => [
    caution && h("p.problem.caution", caution),
    h("div.command", h("code", line), h("button", { onclick: copy(line) }, "Copy")),
  ]);
}

// `decorate` may give a line, by its number, another element than a plain one.
function diff(text, decorate = () => null) {
  let inHunk = !/^(diff |--- )/.test(text);
  return h("pre.diff", text.replace(/\n$/, "").split("\n").map((line, number) => {
    if (line.startsWith("diff ")) inHunk = false;
    const kind = inHunk ? { "+": ".added", "-": ".removed", "@": ".hunk" }[line[0]] ?? "" : ".hunk";
    if (line.startsWith("@@")) inHunk = true;
    return decorate(`.line${kind}`, line || " ", number) ?? h(`div.line${kind}`, line || " ");
  }));
}
