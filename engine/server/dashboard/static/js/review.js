// Comments on the lines of a diff. They are kept for the tab, across pages, and sent as one follow-up.

import { runAction } from "./actions.js";
import { buildRequest, callApi } from "./api.js";
import { sendIdempotent } from "./attempts.js";
import { on, queryAll } from "./dom.js";
import { throwFieldError } from "./fields.js";
import { navigate } from "./page.js";
import { toProjectUrl } from "./root.js";
import { tab } from "./storage.js";

const MAX_QUOTE_LENGTH = 200;

const getForm = () => document.getElementById("follow-up");
const getStorageKey = () => `comments:${getForm().dataset.mission}`;
const loadComments = () => tab.get(getStorageKey()) ?? {};

function getLocation(button) {
  const line = Number(button.dataset.line);
  return `${button.closest("[data-file]").dataset.file}:${Math.abs(line)}${line < 0 ? " (removed line)" : ""}`;
}

function saveComment(location, changes) {
  const comments = loadComments();
  tab.set(getStorageKey(), { ...comments, [location]: { ...comments[location], ...changes } });
}

function createField(location, { text }) {
  const label = document.createElement("label");
  const field = Object.assign(document.createElement("textarea"), { rows: 2, value: text });
  field.dataset.location = location;
  label.append(Object.assign(document.createElement("span"), { textContent: location }), field);
  return label;
}

function showComments() {
  if (!getForm()) return;
  const comments = loadComments();
  const shown = new Set(queryAll("[data-location]").map((field) => field.dataset.location));
  for (const [location, comment] of Object.entries(comments)) {
    if (!shown.has(location)) document.getElementById("comments").append(createField(location, comment));
  }
  if (!Object.keys(comments).length) return;
  for (const button of queryAll("[data-line]")) if (getLocation(button) in comments) button.ariaPressed = "true";
}

on("click", "[data-line]", (button) => {
  const location = getLocation(button);
  const quote = button.nextElementSibling.textContent.trim().slice(0, MAX_QUOTE_LENGTH);
  saveComment(location, { text: loadComments()[location]?.text ?? "", quote });
  showComments();
  queryAll("[data-location]").find((field) => field.dataset.location === location).focus();
});

on("input", "[data-location]", (field) => saveComment(field.dataset.location, { text: field.value }));

on("submit", "form[data-handler=follow-up]", (form) =>
  runAction(form, async () => {
    const { message, land } = form.elements;
    const comments = Object.entries(loadComments())
      .filter(([, { text }]) => text.trim())
      .map(([location, { quote, text }]) => `${location}\n> ${quote}\n\n${text.trim()}`);
    if (!comments.length && !message.value.trim()) throwFieldError(message, "Write a message, or comment on a line.");
    const objective = [message.value.trim() || "Address these review comments.", ...comments].join("\n\n");
    const request = buildRequest(form, { objective, land: land?.checked });
    const { mission } = (await sendIdempotent(form, request)).answer;
    tab.remove(getStorageKey());
    try {
      const body = { action: "start", requestId: "follow-up" };
      await callApi({ method: "POST", url: `${request.url}/${mission.id}/control`, body });
    } finally {
      navigate(toProjectUrl(`/missions/${mission.id}`));
    }
  }),
);

document.addEventListener("rendered", showComments);
