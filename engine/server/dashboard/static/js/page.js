// Navigation and refresh. Both fetch the page's HTML and patch it into the DOM. The "incoming" event carries the
// fetched document, and "rendered" fires after the patch.

import { on } from "./dom.js";
import { patch } from "./patch.js";

const MIN_REFRESH_INTERVAL_MS = 60;
const RETRY_MS = 3_000;
const FETCH_TIMEOUT_MS = 15_000;
const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

const awaitingRefresh = [];
let controller = new AbortController();
let requestedPart = null; // "page" or "sidebar"
let refreshing = false;
let retry = null;
let isStale = false; // the last load failed, so the main view needs a refresh too
let navigating = Promise.resolve();

export function showConnectionError(text) {
  const banner = document.getElementById("connection");
  banner.textContent = text ?? "";
  banner.hidden = !text;
}

/** Fetch `url` and patch it in. Return false on an error, or if the user has navigated away. */
async function loadPage(url) {
  const { signal } = controller;
  let reply, html;
  clearTimeout(retry);
  isStale = true;
  try {
    const timeoutSignal = AbortSignal.any([signal, AbortSignal.timeout(FETCH_TIMEOUT_MS)]);
    reply = await fetch(url, { headers: { "Missiond-Zone": ZONE }, signal: timeoutSignal });
    html = await reply.text();
  } catch {
    if (signal.aborted) return false;
    showConnectionError("The daemon does not answer. What you see may be out of date.");
    retry = setTimeout(refresh, RETRY_MS);
    return false;
  }
  if (signal.aborted) return false;
  const incoming = new DOMParser().parseFromString(html, "text/html");
  const regions = ["sidebar", "main"].map((id) => incoming.getElementById(id)).filter(Boolean);
  if (!regions.length) {
    const signedOut = "You are signed out. Run “missiond open” to sign in again.";
    showConnectionError(reply.status === 401 ? signedOut : "The daemon could not show this page. Its log says why.");
    return false;
  }
  isStale = false;
  showConnectionError(null);
  document.dispatchEvent(new CustomEvent("incoming", { detail: incoming }));
  const focused = document.activeElement;
  const group = focused.closest("[role=group], section[id]");
  for (const region of regions) patch(document.getElementById(region.id), region);
  const successor = focused.isConnected ? focused : document.getElementById(focused.id);
  if (successor && !successor.disabled) {
    if (successor !== document.activeElement) successor.focus({ preventScroll: true });
  } else {
    const neighbour = group?.isConnected && group.querySelector("a[href], button:enabled:not(dialog *)");
    (neighbour || document.getElementById("content")).focus({ preventScroll: true });
  }
  const { waiting } = document.getElementById("sidebar").dataset;
  const { title } = document.getElementById("main").dataset;
  document.title = `${waiting === "0" ? "" : `(${waiting}) `}${title} · Mission Control`;
  document.dispatchEvent(new Event("rendered"));
  return true;
}

/** Resolve when a fetch that began after this call has finished. Concurrent calls share one fetch. */
export function refresh(part = "page") {
  if (requestedPart !== "page") requestedPart = part;
  if (document.hidden) return Promise.resolve();
  runRefreshLoop();
  return new Promise((resolve) => awaitingRefresh.push(resolve));
}

/** Process the requested refreshes one at a time, while the tab is visible. */
async function runRefreshLoop() {
  if (refreshing) return;
  refreshing = true;
  while (requestedPart && !document.hidden) {
    await navigating;
    const sidebarSource = requestedPart === "sidebar" && !isStale && document.getElementById("sidebar").dataset.source;
    const served = awaitingRefresh.splice(0);
    requestedPart = null;
    await loadPage(sidebarSource || location.href).catch(reportError);
    served.forEach((resolve) => resolve());
    await new Promise((resolve) => setTimeout(resolve, MIN_REFRESH_INTERVAL_MS));
  }
  refreshing = false;
}

export function navigate(url, { replace = false } = {}) {
  const isNewPath = new URL(url, location.href).pathname !== location.pathname;
  history[replace ? "replaceState" : "pushState"](null, "", url);
  return loadLocation(isNewPath);
}

/** Resolve when the latest navigation has finished. */
export const waitForNavigation = () => navigating;

function loadLocation(isNewPath) {
  controller.abort();
  controller = new AbortController();
  const readerBefore = document.querySelector(".reader");
  navigating = loadPage(location.href).catch(reportError).then((shown) => {
    if (!shown) return;
    const reader = document.querySelector(".reader");
    const anchor = document.getElementById(location.hash.slice(1));
    if (isNewPath) scrollTo(0, 0);
    anchor?.scrollIntoView({ block: "start" });
    const opened = reader !== readerBefore && reader;
    const start = isNewPath && (document.querySelector("main [autofocus]") ?? getFallbackFocus());
    (opened || anchor || start || null)?.focus({ preventScroll: true });
  });
  return navigating;
}

const getFallbackFocus = () => document.activeElement === document.body && document.getElementById("content");

on("click", "a[href^='/']:not([target])", (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  navigate(link.href);
});
on("submit", "form[data-navigates]", (form) =>
  navigate(`${form.dataset.navigates}?${new URLSearchParams(new FormData(form))}`),
);
addEventListener("popstate", () => loadLocation(false));
document.addEventListener("visibilitychange", () => refresh());
