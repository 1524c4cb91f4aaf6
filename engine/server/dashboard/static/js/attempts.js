// Idempotent retries: a request keeps its id until its outcome is known.

import { callApi, createUuid } from "./api.js";
import { queryAll } from "./dom.js";
import { tab } from "./storage.js";

const getStorageKey = (sender) => `attempt:${sender.dataset.attempt ?? sender.id}`;

/** Send `request`. `outdated` is true if the answer is for an earlier attempt with other values. */
export async function sendIdempotent(sender, request) {
  if (!("identified" in sender.dataset) || request.body.requestId) return { answer: await callApi(request) };

  const key = getStorageKey(sender);
  const earlier = tab.get(key);
  const requestId = earlier?.requestId ?? createUuid();
  const bodies = [{ ...request.body, requestId }, ...(earlier?.bodies ?? [])];
  const locks = earlier?.locks ?? queryAll("[data-locks]", sender).map((field) => field.checked);
  tab.set(key, { requestId, bodies, locks });
  try {
    const outcome = await sendFirstAccepted(request, bodies);
    tab.remove(key);
    return outcome;
  } catch (error) {
    // A definite error settles this attempt, but not an earlier one whose reply was lost.
    if (!error.uncertain) {
      if (earlier && error.code !== "mission-deleted") tab.set(key, earlier);
      else tab.remove(key);
    }
    throw error;
  } finally {
    applyLocks();
  }
}

/** Try `bodies` in order. The daemon rejects a known id with a new body, and replays the original one. */
async function sendFirstAccepted(request, bodies) {
  const serialize = (body) => JSON.stringify({ ...body, expectedRevision: 0 });
  for (const body of bodies) {
    try {
      return { answer: await callApi({ ...request, body }), outdated: serialize(body) !== serialize(bodies[0]) };
    } catch (error) {
      if (error.code !== "request-conflict" || body === bodies.at(-1)) throw error;
    }
  }
}

/** Disable the options that would turn a retry into a different request. */
function applyLocks() {
  for (const form of queryAll("form:has([data-locks])")) {
    const locks = tab.get(getStorageKey(form))?.locks;
    queryAll("[data-locks]", form).forEach((field, index) => {
      field.disabled = Boolean(locks);
      if (locks) field.checked = locks[index];
    });
  }
}

document.addEventListener("rendered", applyLocks);
