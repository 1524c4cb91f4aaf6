// The runtime, agent and model of a role. Each runtime has its own catalog, which is read when it is chosen.

import { callApi } from "./api.js";
import { on, queryAll, showToast } from "./dom.js";

function getRuntimeName(slot) {
  const coordinator = slot.form.querySelector("#slot-coordinator");
  return slot.elements[0].value || (coordinator?.elements[0].value ?? "");
}

function replaceOptions(select, options) {
  const previous = select.value;
  select.replaceChildren(select.options[0], ...options);
  select.value = options.some((option) => option.value === previous) ? previous : "";
}

function createModelOptions({ providerID, id, variants }) {
  return [null, ...variants].map(
    (variant) =>
      new Option(
        `${providerID}/${id}${variant ? `#${variant}` : ""}`,
        JSON.stringify({ providerID, id, ...(variant && { variant }) }),
      ),
  );
}

async function loadCatalog(slots, runtime) {
  const url = slots[0].dataset.catalogUrl;
  let catalog = { agents: [], models: [] };
  try {
    if (url) catalog = await callApi({ method: "GET", url: runtime ? `${url}?${new URLSearchParams({ runtime })}` : url });
  } catch (error) {
    showToast(`The agents and models could not be listed. ${error.message}`, "attention");
  }
  for (const slot of slots.filter((each) => getRuntimeName(each) === runtime)) {
    const [, agent, model] = slot.elements;
    replaceOptions(agent, catalog.agents.map(({ id }) => new Option(id, id)));
    replaceOptions(model, catalog.models.flatMap(createModelOptions));
  }
}

on("input", ".slot", (slot, { target }) => {
  const [runtime, agent, model, inherit] = slot.elements;
  if (target !== inherit) inherit.checked = false;
  else if (inherit.checked) {
    const inherited = JSON.parse(slot.dataset.inherited);
    runtime.value = inherited?.runtime ?? "";
    agent.value = inherited?.agent ?? "";
    model.value = inherited?.model ? JSON.stringify(inherited.model) : "";
  }
  if (target !== runtime) return;
  const isFollower = (other) => slot.id === "slot-coordinator" && !other.elements[0].value;
  const affected = queryAll(".slot", slot.form).filter((other) => other === slot || isFollower(other));
  for (const { elements } of affected) elements[1].value = elements[2].value = "";
  loadCatalog(affected, getRuntimeName(slot));
});
