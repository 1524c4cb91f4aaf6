// The mission list: its filter, and each project's selection and expanded sections.

import { queryAll, on } from "./dom.js";
import { device } from "./storage.js";
import { navigate } from "./page.js";
import { toUrl, getCurrentPath } from "./root.js";

const getView = (page = document) => page.getElementById("main")?.dataset ?? {};
const isNarrow = () => matchMedia("(width < 860px)").matches;

// Expanded sections

const getSectionKey = (section, page) => `open:${getView(page).project ?? getView().project}:${section.id}`;
const isMenu = (section) => "foldsWhenNarrow" in section.dataset && isNarrow();

export function restoreSections(page) {
  for (const section of queryAll("details[data-remember]", page)) {
    if (isMenu(section)) section.open = Boolean(page.getElementById("nothing-selected"));
    else section.open = device.get(getSectionKey(section, page)) ?? section.open;
  }
}

on("toggle", "details[data-remember]", (section) => {
  if (!isMenu(section)) device.set(getSectionKey(section, document), section.open);
});
on("click", "[data-folds-when-narrow] .entries a", (link) => {
  if (isNarrow()) link.closest("details").open = false;
});
document.addEventListener("incoming", ({ detail }) => restoreSections(detail));

// The selection

const getSelectionKey = () => `selected:${getView().project}`;

export const clearSelection = () => device.remove(getSelectionKey());

function followSelection() {
  const remembered = device.get(getSelectionKey());
  if (getView().selected) device.set(getSelectionKey(), getCurrentPath());
  else if (document.querySelector("[data-not-found]") && remembered === getCurrentPath()) clearSelection();
  else if (remembered && document.getElementById("nothing-selected") && !location.search) {
    navigate(toUrl(remembered), { replace: true });
  }
}

// The filter

function applyFilter() {
  for (const listing of queryAll(".listing")) {
    const box = listing.querySelector(".filter");
    const entries = listing.querySelector(".entries");
    const query = box.value.trim().toLowerCase();
    for (const entry of queryAll("[data-title]", entries)) {
      entry.hidden = !entry.dataset.title.toLowerCase().includes(query);
    }
    box.hidden = !box.value && box !== document.activeElement && entries.scrollHeight <= entries.clientHeight;
  }
}

on("input", ".filter", applyFilter);
on("toggle", ".listing", applyFilter);
addEventListener("resize", applyFilter);
document.addEventListener("rendered", followSelection);
document.addEventListener("rendered", applyFilter);
