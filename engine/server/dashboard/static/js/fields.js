// Conversion of form fields to request values, and display of each error next to its field.

import { RequestError } from "./api.js";
import { queryAll, on } from "./dom.js";
import { readPlan } from "./plans.js";

const readText = (field) => (field.value === "" ? undefined : field.value);
const readJson = (field) => (field.value === "" ? undefined : JSON.parse(field.value));

const READERS = {
  checkbox: (field) => field.checked,
  number: (field) => (field.value === "" ? undefined : field.valueAsNumber),
  words: (field) => field.value.match(/[^\s,]+/g) ?? undefined,
  checked: (fieldset) => queryAll(":checked", fieldset).map((each) => each.value),
  lines: (field) => (field.value.trim() ? field.value.split("\n").filter((line) => line.trim()) : undefined),
  plan: readPlan,
  group(fieldset) {
    const filled = queryAll("input", fieldset).filter(readText);
    return filled.length ? Object.fromEntries(filled.map((each) => [each.name, readValue(each)])) : undefined;
  },
  slot(fieldset) {
    const [runtime, agent, model, inherit] = fieldset.elements;
    return inherit.checked ? undefined : { agent: readText(agent), model: readJson(model), runtime: readText(runtime) };
  },
  answer(fieldset) {
    if (fieldset.disabled) return undefined;
    const typed = queryAll("[name^=own]", fieldset).filter(readText).map(readValue);
    const answers = [...queryAll(":checked", fieldset).map(readJson), ...typed];
    if (!answers.length && "optional" in fieldset.dataset) return undefined;
    return "many" in fieldset.dataset ? answers : answers.at(-1);
  },
};

export const readValue = (field) => (READERS[field.dataset.field ?? field.type] ?? readText)(field);

const getPath = (field) => (field.dataset.path ? JSON.parse(field.dataset.path) : field.name.split("."));

/** Return the fields of `form`. A fieldset with `data-field` counts as one field. */
export const getFields = (form) =>
  queryAll("fieldset[data-field], :is(input, select, textarea)[name]:not([data-local], [data-field] *)", form);

const isEdited = (field) => [...(field.elements ?? [field])].some((each) => each.value !== each.defaultValue);

export function readValues(form) {
  const onlyChanges = "changes" in form.dataset;
  const values = {};
  for (const field of getFields(form)) {
    if ((onlyChanges || "omitDefault" in field.dataset) && !isEdited(field)) continue;
    const value = readValue(field) ?? (onlyChanges ? (field.elements ? {} : field.dataset.field === "lines" ? [] : "") : undefined);
    if (field.dataset.field === "answer") values.answer ??= {};
    if (value === undefined) continue;
    const path = getPath(field);
    const parent = path.slice(0, -1).reduce((object, step) => (object[step] ??= {}), values);
    parent[path.at(-1)] = value;
  }
  return values;
}

export function throwFieldError(field, message) {
  throw new RequestError(message, { field });
}

export function validate(form) {
  const invalid = form.querySelector(":is(input, select, textarea):invalid");
  if (invalid) throwFieldError(invalid, invalid.validationMessage);
  const unanswered = queryAll("[data-field=answer]:enabled:has(input):not([data-optional])", form).find(
    (each) => readValue(each) === undefined,
  );
  if (unanswered) throwFieldError(unanswered.elements[0], "Choose or write an answer.");
}

export function clearErrors(form) {
  for (const target of queryAll("[data-error]", form)) target.textContent = "";
  for (const field of queryAll("[aria-invalid]", form)) field.removeAttribute("aria-invalid");
}

export function showError(form, error) {
  const [quotedPath, path] = error.message.match(/^`([^`]+)`/) ?? [];
  const named = error.field ? getPath(error.field.closest("[data-path]") ?? error.field)[0] : path?.match(/\w+/)?.[0];
  const targets = queryAll("[data-error]", form);
  const matchesCause = (cause) => (target) => cause && target.dataset.error.split(" ").includes(cause);
  const mentioned = error.code === "invalid-input" && !named ? error.message.match(/\w+/g) : [];
  const specific = [named, error.code, ...mentioned].map((cause) => targets.find(matchesCause(cause))).find(Boolean);
  const target = specific ?? targets.findLast((each) => !each.dataset.error);
  const atPath = path && (form.elements[path] ?? form.elements[path.split(".").at(-1)]);
  const field = error.field ?? (atPath?.labels ? atPath : specific?.closest(".field")?.querySelector("[name]"));
  const label = path && field?.labels?.[0]?.querySelector("span")?.textContent;
  target.textContent = label ? error.message.replace(quotedPath, () => label) : error.message;
  for (const inside of [target, field]) inside?.closest("details")?.setAttribute("open", "");
  field?.setAttribute("aria-invalid", "true");
  field?.focus();
  target.scrollIntoView({ block: "nearest" });
}

on("input", "[aria-invalid]", (field) => clearErrors(field.form));

// Selecting an agent or a model unchecks Inherit. Checking Inherit restores the inherited values.
// A single-answer question takes an option or free text, whichever was entered last.
on("input", "[data-field=answer]:not([data-many])", (question, { target }) => {
  for (const other of question.elements) {
    if (other === target) continue;
    if (other.type === "radio") other.checked = false;
    else other.value = "";
  }
});

/** Hide and disable each question whose `when` conditions on earlier answers are not met. */
function applyConditions(form) {
  const answers = new Map();
  const isMet = ({ key, op, value }) =>
    answers.get(key) !== undefined && [answers.get(key)].flat().includes(value) === (op === "eq");
  for (const question of queryAll("[data-field=answer]", form)) {
    question.hidden = question.disabled = !JSON.parse(question.dataset.when).every(isMet);
    answers.set(getPath(question).at(-1), readValue(question));
  }
}

on("input", "form.ask", applyConditions);
// The microtask runs after drafts are restored.
document.addEventListener("rendered", () => queueMicrotask(() => queryAll("form.ask").forEach(applyConditions)));
