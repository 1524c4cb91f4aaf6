// The editor for a project's subagent depth.

import { runAction } from "./actions.js";
import { callApi, buildRequest } from "./api.js";
import { on } from "./dom.js";
import { discardDraft, throwIfConflicting } from "./drafts.js";
import { clearErrors, validate } from "./fields.js";
import { tab } from "./storage.js";
import { refresh } from "./page.js";

const FORM = "form[data-handler=depth]";
const getUncertainKey = (form) => `uncertain:${form.id}`;

async function writeDepth(form, depth) {
  try {
    await callApi(buildRequest(form, { depth, expectation: form.dataset.expectation }));
  } catch (error) {
    if (error.uncertain) tab.set(getUncertainKey(form), true);
    lockIfUncertain();
    throw error;
  }
  await refresh();
  discardDraft(form);
}

function saveDepth(form) {
  const { depth } = form.elements;
  const changed = depth.value !== depth.defaultValue || depth.validity.badInput;
  if (!changed || depth.readOnly) return;
  runAction(form, async () => {
    const focused = document.activeElement;
    try {
      validate(form);
      throwIfConflicting(form);
    } finally {
      setTimeout(() => focused.focus()); // do not trap focus in the invalid field
    }
    await writeDepth(form, depth.valueAsNumber);
  });
}

function lockIfUncertain() {
  const form = document.querySelector(FORM);
  if (!form) return;
  const isUncertain = Boolean(tab.get(getUncertainKey(form)));
  form.elements.depth.readOnly = form.elements.inherit.disabled = isUncertain;
  const message = "It is not known whether that was saved. Press Refresh to see what is stored.";
  if (isUncertain) form.querySelector("[data-error]").textContent = message;
}

on("submit", FORM, saveDepth);
on("focusout", FORM, (form, { relatedTarget }) => {
  if (!form.contains(relatedTarget) && document.hasFocus()) saveDepth(form);
});
on("keydown", FORM, (form, { key }) => {
  if (key !== "Escape") return;
  discardDraft(form);
  clearErrors(form);
});

// Prevent the blur, which would save the typed value before the click is handled.
on("mousedown", `${FORM} button`, (_, event) => event.preventDefault());
on("click", `${FORM} [name=inherit]`, ({ form }) => runAction(form, () => writeDepth(form, null)));
on("click", `${FORM} [name=refresh]`, ({ form }) =>
  runAction(form, async () => {
    if (tab.get(getUncertainKey(form))) discardDraft(form);
    tab.remove(getUncertainKey(form));
  }),
);
document.addEventListener("rendered", lockIfUncertain);
