// Choosing the page for the address, and following a run that is still going.
"use strict";

const POLL_MS = 1500;
const pages = {
  list: new ListPage(byId("list")),
  episode: new EpisodePage(byId("episode")),
  pair: new PairPage(byId("pair")),
};
const scrollByAddress = new Map(); // where the reader left each list
let index = null; // the runs, their arms, and a row for each episode
let episodes = new Map(); // those on the page, by id
let shownPage = null;
let shownAddress = null;
let navigations = 0;

// The page for an address and the ids of the episodes that it shows, or no page.
function route(address) {
  if (!address.page) return [pages.list, []];
  if (index.episodes.some((row) => row.id === address.page)) return [pages.episode, [address.page]];
  const ids = PairPage.idsFor(address);
  return [ids.length ? pages.pair : null, ids];
}

// Show the page of the current address. `scroll` is where the reader left it, if they came back.
async function navigate(scroll) {
  if (!index) return;
  const address = Address.current();
  const [page, ids] = route(address);
  const navigation = ++navigations;
  if (!page && index.unlisted) return showProblem(address, "The episodes are still being listed.");
  if (!page) return showProblem(address, `This address names nothing in ${index.title}: ${address.page}`);
  if (ids.some((id) => !episodes.has(id))) {
    let loaded;
    try {
      loaded = await Promise.all(ids.map((id) => episodes.get(id) ?? load(id)));
    } catch (error) {
      loaded = [{ problem: error.message }];
    }
    if (navigation !== navigations) return;
    const failed = loaded.find((each) => each.problem);
    if (failed) return showProblem(address, failed.problem);
    episodes = new Map(ids.map((id, n) => [id, loaded[n]]));
  }
  const isNewPage = address.page !== shownAddress?.page;
  if (!ids.length) episodes.clear();
  switchTo(page, address);
  if (isNewPage) scrollTo(0, 0);
  page.draw(address, ids.map((id) => episodes.get(id)), true, isNewPage);
  if (scroll !== undefined) scrollTo(0, scroll);
  else if (isNewPage && page === pages.list) scrollTo(0, scrollByAddress.get(address.href) ?? 0);
}

// Show the page again, with the data as it now is.
function redraw() {
  if (!shownPage || shownAddress.href !== Address.current().href) return;
  const [page, ids] = route(shownAddress);
  if (page !== shownPage || ids.some((id) => !episodes.has(id))) return navigate();
  page.draw(shownAddress, ids.map((id) => episodes.get(id)), false);
}

function switchTo(page, address) {
  if (shownPage === pages.list) scrollByAddress.set(shownAddress.href, scrollY);
  shownPage = page;
  shownAddress = address;
  for (const main of document.querySelectorAll("main")) main.hidden = main !== (page?.root ?? byId("problem"));
  byId("home").textContent = address.page ? "← Episodes" : "CooperBench";
  byId("home").href = address.to("").href;
  const row = address.page && episodes.values().next().value?.row;
  document.title = spelt(dotted(page && row?.pair, index.title, "CooperBench"));
}

function showProblem(address, text) {
  switchTo(null, address);
  update(byId("problem"), h("section", h("p.problem", { role: "alert" }, text), h("p", h("a", { href: address.to("").href }, "All episodes"))));
}

// Take what has changed since the last time.
async function refresh() {
  const first = !index;
  const [newIndex, ...newEpisodes] = await Promise.all([
    load("index", { known: index?.version ?? "" }),
    ...[...episodes].map(([id, episode]) => load(id, { known: episode.version }).catch(() => null)), // it may be gone
  ]);
  if (newIndex) {
    const { columns, rows, ...rest } = newIndex;
    index = { ...rest, episodes: rows.map((values) => Object.fromEntries(columns.map((name, n) => [name, values[n]]))) };
  }
  const changed = newEpisodes.filter((episode) => episode?.row && episodes.has(episode.row.id));
  for (const episode of changed) episodes.set(episode.row.id, episode);
  update(byId("run"), index.title);
  const reading = index.unread + index.unlisted ? `Reading ${counted(index.unread + index.unlisted, "episode")} for search and diagnosis` : "Following the run";
  update(byId("state"), index.problem ?? (index.live && reading));
  if (first || (newIndex && !shownPage)) await navigate();
  else if (newIndex || changed.length) redraw();
}

async function follow() {
  try {
    if (!index || !document.hidden) await refresh();
  } catch (error) {
    update(byId("state"), `${error.message} Is \`cooperbench view\` still running?`);
  }
  if (index?.live ?? true) setTimeout(follow, POLL_MS);
}

history.scrollRestoration = "manual";
addEventListener("click", () => history.replaceState({ scroll: scrollY }, ""), true); // it may be on a link
addEventListener("hashchange", () => navigate(history.state?.scroll));
follow();
