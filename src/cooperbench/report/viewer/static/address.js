// The address holds all that a page shows: `#PAGE?name=value&…`. PAGE is empty for the list, an
// episode's id, or `pair/` and a pair. The list's choices travel with every address.
"use strict";

// These belong to one page, and are left behind on leaving it.
const PAGE_CHOICES = ["tab", "at", "mark", "find", "only", "left", "right"];
const LONGEST_MARK = 300;

class Address {
  constructor(page, choices) {
    this.page = page;
    this.choices = choices;
  }

  static current() {
    const [page, ...query] = location.hash.slice(1).split("?");
    return new Address(page, Object.fromEntries(new URLSearchParams(query.join("?"))));
  }

  // This page, with some choices changed. An empty value removes one. `at` is a place in a tab,
  // and `mark` some text in that place.
  with(changes) {
    const unmarked = "at" in changes && { mark: null };
    const entries = Object.entries({ ...this.choices, ...unmarked, ...changes }).filter(([, value]) => value);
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

// A link to a place in an episode. The list's choices are added when it is clicked, so that it need
// not be built again whenever they change.
function placeLink(selector, episode, { mark, ...where }, ...content) {
  const place = { ...where, mark: mark?.trim().slice(0, LONGEST_MARK) };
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
