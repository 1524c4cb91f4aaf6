// The field for a plan file. The daemon parses its text before the form is sent.

import { RequestError, callApi } from "./api.js";
import { on } from "./dom.js";

const parsedPlans = new WeakMap();

export const readPlan = (field) => (field.value.trim() ? parsedPlans.get(field) : undefined);

/** Parse the plan in `form`, if it has one, and copy the file's options to the fields that are empty. */
export async function parsePlanField(form) {
  const field = form.querySelector("[data-field=plan]");
  if (!field?.value.trim()) return;
  const fail = (message) => {
    throw new RequestError(message, { field });
  };
  const request = { method: "POST", url: "/api/plans/parse", body: { text: field.value } };
  const { tasks, playbook, ...options } = await callApi(request).catch((error) => fail(error.message));
  if (playbook && playbook !== form.elements.template?.value) fail(`This plan needs the playbook ${playbook}.`);
  for (const [name, value] of Object.entries(options)) {
    const target = form.elements[name] ?? fail(`Only tasks can be changed here. Remove ${name}.`);
    if (target.value) continue;
    if (Array.isArray(value) && value.some((line) => line.includes("\n"))) {
      fail(`Each of ${name} must be one line here. Join the lines with &&.`);
    }
    target.value = [value].flat().join("\n");
  }
  parsedPlans.set(field, { tasks });
}

on("change", "[data-loads-plan]", async (picker) => {
  const field = picker.form.querySelector("[data-field=plan]");
  if (!picker.files.length) return;
  field.value = await picker.files[0].text();
  field.dispatchEvent(new Event("input", { bubbles: true }));
});
