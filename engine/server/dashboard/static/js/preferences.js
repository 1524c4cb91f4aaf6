// Defaults and saved briefs. Each write is a compare-and-swap and is never retried. After a failure, the stored values
// are read again.

import { runAction, closeForm } from "./actions.js";
import { callApi, buildRequest, createUuid } from "./api.js";
import { on, isEqual, showToast } from "./dom.js";
import { clearErrors, getFields, showError, validate, readValue, readValues } from "./fields.js";
import { refresh } from "./page.js";
import { parsePlanField } from "./plans.js";
import { toProjectUrl } from "./root.js";

const PREFERENCES = "/api/preferences";

const saving = new WeakSet();

on("change", "form[data-handler=preference]", async (form) => {
  if (saving.has(form)) return; // the running loop saves the newer value
  saving.add(form);
  clearErrors(form);
  const { method, url, body } = buildRequest(form);
  const readChoice = () => readValue(getFields(form)[0]) ?? null;
  let expected = JSON.parse(form.dataset.expected);
  try {
    while (form.isConnected && !isEqual(readChoice(), expected)) {
      const value = readChoice();
      await callApi({ method, url, body: { ...body, expected, value } });
      expected = value;
      await refresh();
    }
  } catch (error) {
    await refresh();
    showError(form, error);
  }
  form.reset();
  saving.delete(form);
});

function readBrief(form) {
  if (form.dataset.brief) return JSON.parse(form.dataset.brief);
  const values = readValues(document.getElementById(form.dataset.source));
  const options = Object.fromEntries(JSON.parse(form.dataset.fields).map((name) => [name, values[name]]));
  return { ...options, title: undefined, objective: values.objective ?? values.instructions ?? "" };
}

// Keep the id until the save is confirmed, so that a retry after a lost reply creates no duplicate.
const unsaved = new WeakMap();

on("submit", "form[data-handler=brief]", (form) =>
  runAction(form, async () => {
    validate(form);
    if (form.dataset.source) await parsePlanField(document.getElementById(form.dataset.source));
    if (!unsaved.has(form)) unsaved.set(form, createUuid());
    const brief = { version: 1, id: unsaved.get(form), ...readValues(form), ...readBrief(form) };
    const { preferences } = await callApi({ method: "GET", url: PREFERENCES });
    const expected = preferences?.briefs ?? [];
    const value = [...expected.filter((each) => each.id !== brief.id), brief];
    await callApi({ method: "PATCH", url: PREFERENCES, body: { path: ["briefs"], expected, value } });
    unsaved.delete(form);
    closeForm(form);
    showToast(`Saved “${brief.name}”. Use it for a new mission`, "good", toProjectUrl(`/new?brief=${brief.id}`));
  }),
);

// Snapshot the list when the dialog opens, so that a later change elsewhere fails the write.
const readStoredBriefs = () => JSON.parse(document.getElementById("stored-briefs").value);
let briefsAtOpening = [];

on("click", "#briefs [data-opens]", () => (briefsAtOpening = readStoredBriefs()));

on("submit", "form[data-handler=briefs]", (form) =>
  runAction(form, async () => {
    validate(form);
    const expected = briefsAtOpening;
    briefsAtOpening = readStoredBriefs();
    const replacement = (brief) => ("removes" in form.dataset ? [] : { ...brief, notes: "", ...readValues(form) });
    const value = expected.flatMap((brief) => (brief.id === form.dataset.brief ? replacement(brief) : brief));
    await callApi(buildRequest(form, { expected, value }));
    closeForm(form);
  }),
);
