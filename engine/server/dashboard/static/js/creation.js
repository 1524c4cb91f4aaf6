// The creation form: the suggested title, the agent summary and the fields that change its layout.

import { callApi } from "./api.js";
import { queryAll, on, isEqual } from "./dom.js";
import { carryDraft } from "./drafts.js";
import { readValues } from "./fields.js";
import { navigate } from "./page.js";

const LABEL_SOURCE_LENGTH = 500;

let lastRequest = null;
let hints = { label: "", warning: "" };

async function showHints(form) {
  const warning = document.getElementById("judge-warning");
  const { template, profiles } = readValues(form);
  const objective = [...form.elements.objective.value.trim()].slice(0, LABEL_SOURCE_LENGTH).join("");
  const body = { objective, template, profiles, defaultModel: JSON.parse(warning?.dataset.defaultModel ?? "null") };
  const show = () => {
    const { title } = form.elements;
    if ("omitDefault" in title.dataset) title.defaultValue = hints.label; // shown until the user edits the field
    document.getElementById("brief-name")?.setAttribute("value", title.value || hints.label);
    if (warning) warning.textContent = hints.warning;
  };
  show();
  if (isEqual(body, lastRequest)) return;
  lastRequest = body;
  const answer = await callApi({ method: "POST", url: "/hints", body }).catch(() => hints);
  if (lastRequest !== body) return;
  hints = answer;
  show();
}

function showSelections(form) {
  const describe = (slot) => {
    const chosen = queryAll("select", slot).filter((each) => each.value);
    return chosen.length && `${slot.ariaLabel}: ${chosen.map((each) => each.selectedOptions[0].text).join(", ")}`;
  };
  const requested = queryAll(".slot", form).map(describe).filter(Boolean);
  document.getElementById("requested").textContent = requested.join(" · ") || "The runtime's agents and models";
}

function checkLength({ elements: { objective, watchedConversationIDs } }) {
  const { maxLength = Infinity, lengthPerSource = 0 } = objective.dataset;
  const sources = watchedConversationIDs?.value.match(/[^\s,]+/g)?.length ?? 0;
  const excess = [...objective.value].length + sources * lengthPerSource - maxLength;
  const message = `This is ${excess} characters too long for a schedule${sources ? " that watches these conversations" : ""}.`;
  objective.setCustomValidity(excess > 0 ? message : "");
}

function updateLayout(form) {
  const url = new URL(location.href);
  for (const field of queryAll("select[data-shapes], [data-shapes]:checked", form)) {
    if (field.value !== field.dataset.shapes) url.searchParams.set(field.name, field.value);
  }
  if (url.href !== location.href) navigate(url, { replace: true });
}

function update() {
  const form = document.querySelector("form.creation");
  if (form) [showHints, showSelections, checkLength, updateLayout].forEach((step) => step(form));
}

on("input", "form.creation", (_, { target }) => "loadsBrief" in target.dataset || update());
document.addEventListener("rendered", update);

// Each brief has its own form and draft. A brief has no clock, so carry the clock over with the edits.
on("change", "[data-loads-brief]", ({ form, value }) => {
  const clock = queryAll("#when :is(:checked, [name^=clock])", form).map((field) => [field.name, field.value]);
  carryDraft(form);
  navigate(`${location.pathname}?${new URLSearchParams([["brief", value], ...clock])}`, { replace: true });
});
