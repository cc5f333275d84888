// The keyboard, the list of its keys, and the choice of light or dark.
"use strict";

const clickOn = (selector) => () => shownPage?.root.querySelector(selector)?.click();
const openTab = (key) => shownPage?.root.querySelectorAll("nav a")[Number(key) - 1]?.click();

// The keys, what they do, and the function that does it.
const KEYS = [
  [["/"], "Search the run, or the episode", () => shownPage?.input?.select()],
  [["n", "N"], "Next and previous match", (key) => shownPage?.find?.(key === "n" ? 1 : -1)],
  [["j", "k"], "Next and previous row, or step", (key) => shownPage?.step?.(key === "j" ? 1 : -1)],
  [["]", "["], "Next and previous episode", (key) => clickOn(key === "]" ? "a.next" : "a.previous")()],
  [["1", "2", "3", "4"], "The tabs", openTab],
  [["e"], "Expand or collapse all", () => shownPage?.toggleAll?.()],
  [["s"], "This pair's episodes side by side", clickOn("a.beside")],
  [["u"], "Up to the list", () => byId("home").click()],
  [["?"], "These keys", () => byId("keys").showModal()],
];

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input[type=search], select");
  if (typing && event.key === "Escape") {
    event.preventDefault(); // the browser would also clear the search
    event.target.blur();
  }
  // Many keyboards need AltGr or Option for a bracket.
  const modified = event.metaKey || (/^\w$/.test(event.key) ? event.ctrlKey || event.altKey : event.ctrlKey && !event.altKey);
  const action = KEYS.find(([keys]) => keys.includes(event.key))?.[2];
  if (!action || typing || modified || byId("keys").open) return;
  event.preventDefault();
  if (event.key === "/") shownPage?.input?.focus();
  action(event.key);
});

byId("help").onclick = () => byId("keys").showModal();
byId("keys").append(
  h("h2", "Keys"),
  h("dl", KEYS.map(([keys, meaning]) => [h("dt", keys.map((key) => h("kbd", key))), h("dd", meaning)])),
  h("button", { onclick: () => byId("keys").close() }, "Close"));

const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
systemIsDark.onchange = () => setTheme(document.documentElement.style.colorScheme);

// The page follows the system, until the reader chooses.
function setTheme(theme) {
  const dark = theme ? theme === "dark" : systemIsDark.matches;
  document.documentElement.style.colorScheme = theme ?? "";
  byId("theme").textContent = dark ? "Light" : "Dark";
}

byId("theme").onclick = () => {
  const theme = byId("theme").textContent.toLowerCase();
  setTheme(theme);
  localStorage.setItem("theme", theme);
};
try {
  setTheme(localStorage.getItem("theme"));
} catch {
  setTheme(null); // the browser allows this page no storage
}
