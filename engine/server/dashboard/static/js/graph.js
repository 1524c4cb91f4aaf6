// The dependency graph: edge highlighting, and scrolling to the active task.

import { queryAll, on } from "./dom.js";

const queryFirst = (...selectors) => selectors.map((each) => document.querySelector(each)).find(Boolean);

function highlightEdges() {
  const task = queryFirst("[data-task]:hover", "[data-task]:focus-visible", "[data-task][aria-current]");
  const edges = task ? queryAll(`.edges [data-tasks~="${task.dataset.task}"]`) : [];
  document.querySelector(".graph .highlighted")?.replaceChildren(...edges.map((edge) => edge.cloneNode()));
}

let last = {};

/** Scroll to the active node, only for a new graph or selection. Otherwise keep the user's position. */
function scrollToActiveNode() {
  const canvas = document.querySelector(".canvas");
  const chosen = document.querySelector(".node[aria-current]");
  const isNew = canvas !== last.canvas || (chosen && chosen !== last.chosen);
  last = { canvas, chosen };
  const node = isNew && (chosen ?? queryFirst(".node.attention", ".node.active"));
  if (!node) return;
  const [box, frame] = [node, canvas].map((each) => each.getBoundingClientRect());
  if (box.left >= frame.left && box.right <= frame.right) return;
  canvas.scrollLeft += box.left + box.width / 2 - (frame.left + frame.width / 2);
}

for (const type of ["pointerover", "pointerout", "focusin"]) on(type, "[data-task]", highlightEdges);
document.addEventListener("rendered", highlightEdges);
document.addEventListener("rendered", scrollToActiveNode);
