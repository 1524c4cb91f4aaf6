// Form drafts, which survive navigation and reloads until the form is submitted.

import { queryAll, on } from "./dom.js";
import { throwFieldError } from "./fields.js";
import { tab } from "./storage.js";

const restored = new WeakSet();

let carried = null;

const getStorageKey = (form) => `draft:${form.id}`;
const isCheckable = (field) => ["checkbox", "radio"].includes(field.type);
const getFieldKey = (field) => (isCheckable(field) ? `${field.name}=${field.value}` : field.name);
const getFields = (root) => queryAll(":is(input, select, textarea)[name]", root);

function isUntouched(field) {
  // A layout field's value becomes its default on the next render, so always treat it as edited.
  if ("shapes" in field.dataset) return false;
  if (field.options) return field.selectedOptions[0]?.defaultSelected;
  return isCheckable(field) ? field.checked === field.defaultChecked : field.value === field.defaultValue;
}

function saveDraft(form) {
  const draft = tab.get(getStorageKey(form)) ?? {};
  for (const field of getFields(form)) {
    const name = getFieldKey(field);
    const base = draft[name]?.base ?? field.defaultValue;
    if (isUntouched(field)) delete draft[name];
    else draft[name] = { base, value: isCheckable(field) ? field.checked : field.value };
  }
  tab.set(getStorageKey(form), draft);
}

function restoreDrafts() {
  for (const form of queryAll("form[data-draft]")) {
    const draft = tab.get(getStorageKey(form)) ?? {};
    for (const field of getFields(form)) {
      const saved = !restored.has(field) && draft[getFieldKey(field)];
      if (saved) field[isCheckable(field) ? "checked" : "value"] = saved.value;
      restored.add(field);
    }
    if (carried && carried.formId !== form.id) applyCarriedValues(form);
  }
}

/** Copy the edits of `form` to the form that replaces it, except into fields marked `data-from-brief`. */
export function carryDraft(form) {
  carried = { formId: form.id, draft: tab.get(getStorageKey(form)) ?? {} };
}

function applyCarriedValues(form) {
  const { draft } = carried;
  carried = null;
  if (!form.matches(".creation")) return;
  discardDraft(form); // an abandoned draft would hide the saved brief
  for (const field of getFields(form)) {
    const saved = draft[getFieldKey(field)];
    if (saved && !field.closest("[data-from-brief], [data-shapes]")) field[isCheckable(field) ? "checked" : "value"] = saved.value;
  }
  saveDraft(form);
}

export function discardDraft(form) {
  tab.remove(getStorageKey(form));
  form.reset();
}

/** Throw if an edited field was changed elsewhere. The revision cannot show this, since the page refreshes. */
export function throwIfConflicting(form) {
  const draft = tab.get(getStorageKey(form)) ?? {};
  for (const field of getFields(form)) {
    const saved = draft[getFieldKey(field)];
    if (!saved || saved.base === field.defaultValue || field.value === field.defaultValue) continue;
    saved.base = field.defaultValue;
    tab.set(getStorageKey(form), draft);
    throwFieldError(field, "This was changed elsewhere while you were editing. Save again to replace that change.");
  }
}

on("input", "form[data-draft]", saveDraft);
document.addEventListener("rendered", restoreDrafts);
