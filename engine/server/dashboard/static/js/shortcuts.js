// Keyboard shortcuts, the Copy button and the theme switch.

import { queryAll, on, showToast } from "./dom.js";
import { device } from "./storage.js";
import { navigate } from "./page.js";

on("keydown", "[data-arrows]", (list, event) => {
  const rows = queryAll("li:not([hidden]) > a", list);
  const index = rows.indexOf(document.activeElement);
  const row = rows[{ ArrowDown: index + 1, ArrowUp: index - 1, Home: 0, End: rows.length - 1 }[event.key]];
  if (!row) return;
  event.preventDefault();
  row.focus();
});

let readerOpener = null;
on("click", "#content a", (link) => (readerOpener = link));

on("keydown", "body", async (_, { key, isComposing }) => {
  const close = document.querySelector("[data-dismiss]");
  if (key !== "Escape" || isComposing || !close || document.querySelector("dialog[open]")) return;
  await navigate(close.href);
  readerOpener?.focus({ preventScroll: true });
});

// The Clipboard API requires HTTPS or localhost. The copy event works everywhere.
on("click", "[data-copy]", (button) => {
  const writeClipboard = (event) => {
    event.clipboardData.setData("text/plain", JSON.parse(button.dataset.copy));
    event.preventDefault();
  };
  document.addEventListener("copy", writeClipboard);
  if (document.execCommand("copy")) showToast("Copied.");
  document.removeEventListener("copy", writeClipboard);
});

const root = document.documentElement;
root.dataset.theme = device.get("theme") ?? "";

on("click", "[data-theme-switch]", () => {
  const opposite = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  root.dataset.theme = root.dataset.theme === opposite ? "" : opposite;
  device.set("theme", root.dataset.theme);
});
