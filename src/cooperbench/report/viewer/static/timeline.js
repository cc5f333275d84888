// The seats side by side, in the order of time, with an arrow from each message to its reading.
// Where the columns would be too narrow to read, the seats share one.
"use strict";

const SVG = "http://www.w3.org/2000/svg";
const NARROWEST_COLUMN = 200;
const GUTTERS = { wide: 64, narrow: 36 };
const CARD_GAP = 5;

// A stage has its own seats, messages and timeline, and shares the rest with its episode.
const stagesOf = (episode) => episode.stages.map((stage) => ({ ...episode, ...stage }));
const gradedOf = (episode) => stagesOf(episode)[episode.graded];
const seatsOf = (episode) => episode.stages.flatMap((stage) => stage.seats);

// Nothing, in an episode that has only one stage. Its last part is the design's own log.
function stageHeading({ stages, name, seats, submitted, cost }) {
  if (stages.length === 1 && seats.length) return null;
  const number = stages.findIndex((stage) => stage.name === name) + 1;
  const facts = dotted(cost === null ? "cost unknown" : dollars(cost), submitted.length > 0 && "submitted");
  return h("h3.stage", name ? `Stage ${number}: ${name}` : "The design's own calls and notes", " ", h("span.muted", facts));
}

// Each stage's timeline, one below the other.
class Timelines {
  constructor() {
    this.element = h("div");
    this.byName = new Map();
  }

  draw(episode, messagesOnly) {
    const stages = stagesOf(episode).filter((stage) => stage.seats.length || stage.timeline.length);
    const before = this.byName;
    this.byName = new Map(stages.map(({ name }) => [name, before.get(name) ?? new Timeline(name)]));
    for (const [name, timeline] of before) if (!this.byName.has(name)) timeline.close();
    reconcile(this.element, [...this.byName.values()].map((each) => each.element));
    for (const stage of stages) this.byName.get(stage.name).draw(stage, messagesOnly);
  }

  get cards() {
    return [...this.byName.values()].flatMap((each) => each.cards);
  }

  layout() {
    this.byName.forEach((each) => each.layout());
  }

  close() {
    this.byName.forEach((each) => each.close());
  }
}

class Timeline {
  constructor(name) {
    this.cards = [];
    this.heading = h("div");
    this.heads = h("div.heads");
    this.board = h("div.board");
    this.arrows = document.createElementNS(SVG, "svg");
    this.empty = h("p.muted", "Nothing is recorded here.");
    this.element = h("div.timeline", { key: `stage-${name}` }, this.heading, this.heads, h("div.canvas", this.arrows, this.board), this.empty);
    this.observer = new ResizeObserver(() => requestAnimationFrame(() => this.layout()));
    this.observer.observe(this.heads);
  }

  // Show a stage, or a later state of it. A card whose data is the same is left alone.
  draw(episode, messagesOnly) {
    const before = new Map(this.cards.map((card) => [card.item.key, card]));
    const heads = [...episode.seats, ...episode.helpers];
    const seats = heads.map((seat) => seat.id);
    const items = episode.timeline.filter((item) => !messagesOnly || item.type !== "step");
    this.columns = Math.max(1, seats.length);
    this.cards = items.map((item) => {
      const data = JSON.stringify([item, episode.messages[item.message], episode.started, episode.marks.length]);
      const known = before.get(item.key);
      if (known?.data === data) return known;
      return { item, data, column: Math.max(0, seats.indexOf(item.column ?? item.seat)), element: card(item, episode) };
    });
    update(this.heading, stageHeading(episode));
    update(this.heads, heads.map((seat) => seatHead(episode, seat)));
    this.fitColumns(); // before the cards are added, so that they are styled only once
    reconcile(this.board, this.cards.map((each) => each.element)).forEach((element, n) => {
      this.cards[n].element = element;
      element.style.setProperty("--column", this.cards[n].column);
      this.observer.observe(element);
    });
    this.empty.hidden = items.length > 0;
    this.layout();
  }

  fitColumns() {
    const whole = this.element.clientWidth;
    const gutter = whole / this.columns > 2 * NARROWEST_COLUMN ? GUTTERS.wide : GUTTERS.narrow;
    const width = (whole - gutter * (this.columns - 1)) / this.columns;
    const stacked = this.columns > 1 && width < NARROWEST_COLUMN;
    this.element.classList.toggle("stacked", stacked);
    this.element.style.setProperty("--width", `${width}px`);
    this.element.style.setProperty("--gutter", `${gutter}px`);
    return { width, gutter, stacked };
  }

  // Each card goes as high as it can, but messages are sent and read in order down the page.
  layout() {
    if (!this.element.clientWidth) return;
    const { width, gutter, stacked } = this.fitColumns();
    if (stacked) return this.board.style.removeProperty("height");

    const heights = this.cards.map((each) => each.element.offsetHeight);
    const bottoms = Array(this.columns).fill(0);
    const sent = new Map();
    const arrows = [];
    let latestMessage = 0;
    this.cards.forEach(({ item, column, element }, n) => {
      const from = item.type === "read" && sent.get(item.message);
      let top = bottoms[column];
      if ("message" in item) top = latestMessage = Math.max(top, latestMessage, from ? from.top + 14 : 0);
      bottoms[column] = top + heights[n] + CARD_GAP;
      element.style.top = `${top}px`;
      if (item.type === "sent") sent.set(item.message, { column, top });
      if (from) {
        const edge = (of, right) => of * (width + gutter) + (right ? width : 0);
        const rightwards = column > from.column;
        const [start, end] = [edge(from.column, rightwards), edge(column, !rightwards)];
        arrows.push(arrow(start, from.top + 16, end, top + heights[n] / 2, gutter, from.column));
      }
    });
    this.board.style.height = `${Math.max(...bottoms)}px`;
    this.arrows.replaceChildren(...arrows);
  }

  close() {
    this.observer.disconnect();
  }
}

function arrow(x1, y1, x2, y2, gutter, seat) {
  const path = document.createElementNS(SVG, "path");
  const way = Math.sign(x2 - x1);
  const bend = (way * gutter) / 1.6;
  path.setAttribute("d", `M${x1} ${y1}C${x1 + bend} ${y1} ${x2 - bend} ${y2} ${x2} ${y2}m${-7 * way} -4l${7 * way} 4l${-7 * way} 4`);
  path.setAttribute("class", `arrow seat${seat % 6}`);
  return path;
}

// Two lines whatever is known, so that a seat's result moves nothing when it comes.
function seatHead(episode, seat) {
  const features = !seat.features ? null : seat.features.length ? `feature${seat.features.length > 1 ? "s" : ""} ${seat.features.join(", ")}` : "no feature";
  const who = dotted(features, seat.role, seat.player);
  const effort = dotted(counted(seat.steps, "step"), seat.cost === null ? "cost unknown" : dollars(seat.cost), seat.ending?.replaceAll("_", " "));
  return h("div.head" + seatColour(episode, seat.id), { key: seat.id, title: spelt(dotted(who, effort)) },
    h("div", h("b", seat.id), " ", h("span.muted", who)),
    h("div.muted.effort", effort));
}
