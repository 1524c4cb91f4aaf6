// Calls to the JSON API.

import { toUrl } from "./root.js";

export class RequestError extends Error {
  constructor(message, { status = 0, code = null, field = null } = {}) {
    super(message);
    Object.assign(this, { status, code, field });
  }

  /** Whether the request may have taken effect, fully or partly. */
  get uncertain() {
    return !this.field && (this.status === 0 || this.status >= 500);
  }
}

export async function callApi({ method, url, body }) {
  let reply, answer;
  try {
    reply = await fetch(toUrl(url), {
      method,
      headers: { "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
    });
    answer = await reply.json();
  } catch {
    throw new RequestError("No answer came from the daemon, so this may or may not have happened.");
  }
  if (!reply.ok) throw new RequestError(answer.error, { status: reply.status, code: answer.code });
  return answer;
}

/** Build the request from the data attributes of `element`, with `values` added to its body. */
export function buildRequest(element, values = {}) {
  const { method, url, body } = element.dataset;
  return { method, url, body: { ...JSON.parse(body), ...values } };
}

// crypto.randomUUID requires HTTPS or localhost, and a phone on the local network has neither.
export function createUuid() {
  const digits = [...crypto.getRandomValues(new Uint8Array(30))].map((byte) => (byte % 16).toString(16));
  return "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replaceAll("x", () => digits.pop());
}
