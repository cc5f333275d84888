// The address holds all that a page shows: `#PAGE?name=value&…`. PAGE is empty for the list, an
// episode's id, or `pair/` and a pair. The list's choices travel with every address.
"use strict";

// These belong to one page, and are left behind on leaving it.
const PAGE_CHOICES = ["tab", "at", "find", "only", "left", "right"];

class Address {
  constructor(page, choices) {
    this.page = page;
    this.choices = choices;
  }

  static current() {
    const [page, ...query] = location.hash.slice(1).split("?");
    return new Address(page, Object.fromEntries(new URLSearchParams(query.join("?"))));
  }

  // This page, with some choices changed. An empty value removes one.
  with(changes) {
    const entries = Object.entries({ ...this.choices, ...changes }).filter(([, value]) => value);
    return new Address(this.page, Object.fromEntries(entries));
  }

  // Another page.
  to(page, changes = {}) {
    const cleared = Object.fromEntries(PAGE_CHOICES.map((name) => [name, null]));
    return new Address(page, this.choices).with({ ...cleared, ...changes });
  }

  get href() {
    const query = String(new URLSearchParams(this.choices));
    return query || !this.page ? `#${this.page}?${query}` : `#${this.page}`;
  }
}

const pairPage = (pair) => `pair/${encodeURI(pair).replace(/[?#]/g, encodeURIComponent)}`;

// Change the page's choices without a new entry in the browser's history.
function choose(changes) {
  history.replaceState(null, "", Address.current().with(changes).href);
  return navigate();
}

// A link to a tab of the open episode, or to a place in it. Its address is made when it is used,
// so that what holds it need not be built again whenever the address changes.
function placeLink(selector, episode, place, ...content) {
  const href = new Address(episode.row.id, {}).with(place).href;
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const here = Address.current();
    const there = here.page === episode.row.id ? here.with({ at: null, ...place }) : here.to(episode.row.id, place);
    if (there.href === here.href) navigate();
    else location.hash = there.href;
  };
  return h(selector, { href, onclick }, content);
}
