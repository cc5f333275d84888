// Finding a phrase in an episode, and marking text without changing the page's elements.
"use strict";

const MOST_MARKS = 200; // in one place
const MOST_PLACES_MARKED = 300;

// The places of an episode that hold a phrase, as their addresses' choices. `scope` narrows them.
function placesWith(episode, phrase, scope) {
  const pattern = new RegExp(literal(phrase), "i");
  const holds = (texts) => Object.entries(texts).some(([name, own]) =>
    (!scope || name === scope) && own.some((text) => text && pattern.test(text)));
  const places = [];
  for (const stage of episode.stages) {
    for (const item of stage.timeline) if (holds(textsOf(item, stage))) places.push({ tab: null, at: item.key });
  }
  for (const seat of seatsOf(episode)) {
    for (const file of seat.files) {
      if (holds({ patches: [file.text] })) places.push({ tab: "patches", at: fileKey(seat.name, file.path) });
    }
    if (holds({ patches: [seat.unparsed] })) places.push({ tab: "patches", at: `patch-${seat.name}` });
  }
  for (const suite of episode.suites) {
    if (holds({ tests: [suite.reason, suite.output, ...Object.keys(suite.tests)] })) places.push({ tab: "tests", at: suite.key });
  }
  return places;
}

// An item's texts by scope, as search.py sorts them.
function textsOf(item, episode) {
  if (item.type === "sent") return { messages: [episode.messages[item.message].text] };
  if (item.type === "event") return { output: [item.text] };
  if (item.type === "read") return {};
  if (item.role !== "agent") return { prompts: [item.text] };
  return {
    replies: [item.text, item.reasoning],
    commands: item.calls.flatMap((call) => [call.name, call.diff?.text ?? call.input]),
    output: item.calls.map((call) => call.output),
    changes: [item.diff?.text],
  };
}

// Where `text` stands in an element. Failing that, where its words do: Markdown drops some signs.
function rangesOf(element, text) {
  const nodes = [];
  let whole = "";
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    if (walker.currentNode.parentElement.closest(".about, .blame, .number")) continue;
    nodes.push([whole.length, walker.currentNode]);
    whole += walker.currentNode.data;
  }
  const matches = (source) => (source ? [...whole.matchAll(new RegExp(source, "giu"))].slice(0, MOST_MARKS) : []);
  const exact = matches(spelt(text).split("\n").map(literal).join("\\s*"));
  const found = exact.length ? exact : matches(spelt(text).match(/[\p{L}\p{N}]+/gu)?.join("[^\\p{L}\\p{N}]*"));
  return found.map(({ index: from, 0: { length } }) => {
    const [firstStart, first] = nodes.findLast(([start]) => start <= from);
    const [lastStart, last] = nodes.findLast(([start]) => start < from + length) ?? [firstStart, first];
    const range = new Range();
    range.setStart(first, from - firstStart);
    range.setEnd(last, from + length - lastStart);
    return range;
  });
}

function highlight(ranges) {
  CSS.highlights?.set("found", new Highlight(...ranges));
}

// Bring a range into view, in the box that scrolls it and then on the page.
function scrollToRange(range) {
  const top = () => range.getBoundingClientRect().top;
  for (let box = range.startContainer.parentElement; !box.matches("main"); box = box.parentElement) {
    if (box.scrollHeight > box.clientHeight) box.scrollTop += top() - box.getBoundingClientRect().top - box.clientHeight / 3;
  }
  if (top() < innerHeight / 4 || top() > innerHeight * 0.8) scrollBy(0, top() - innerHeight / 3);
}
