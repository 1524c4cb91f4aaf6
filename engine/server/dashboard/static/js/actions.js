// Forms and buttons that send a request. Each sends one at a time, and shows its own errors.

import { RequestError, buildRequest } from "./api.js";
import { sendIdempotent } from "./attempts.js";
import { queryAll, on, showToast } from "./dom.js";
import { discardDraft, throwIfConflicting } from "./drafts.js";
import { clearErrors, showError, validate, readValues } from "./fields.js";
import { clearSelection } from "./list.js";
import { waitForNavigation, navigate, refresh } from "./page.js";
import { parsePlanField } from "./plans.js";
import { toUrl, toProjectUrl } from "./root.js";

const SUCCESS_HANDLERS = {
  home: () => navigate(toUrl("/")),
  project: ({ workspace }) => navigate(toUrl(`/projects/${workspace.id}`)),
  created({ mission, schedule }, values) {
    if (mission?.worktree && !values.worktree && !values.land) {
      showToast("Another active mission uses this checkout, so this one has its own worktree, from the last commit.", "attention");
    }
    navigate(toProjectUrl(mission ? `/missions/${mission.id}` : `/schedules/${schedule.id}`));
  },
  worktreeRemoved({ recoveryDirectory }) {
    const recovered = recoveryDirectory ? ` Files that existed only there are kept in ${recoveryDirectory}.` : "";
    showToast(`The worktree was removed.${recovered}`);
  },
  list({ worktree }) {
    if (worktree?.exists) showToast(`Its branch ${worktree.branch} and its worktree are kept. See the project's settings.`);
    clearSelection();
    navigate(toProjectUrl(), { replace: true });
  },
  pruned({ items }) {
    const keptCount = items.filter((item) => item.keptBecause).length;
    showToast(`${items.length - keptCount} removed, ${keptCount} kept.`);
  },
  answered({ delivery }) {
    if (delivery === "waiting") showToast("Your answer is saved, and will be sent as soon as possible.");
  },
};

// Keyed by request, not element: the Play button becomes Pause, which must not wait for a slow Play.
const busy = new Map();
const getRequestKey = (sender) => sender.dataset.attempt ?? (sender.id || sender.dataset.url + sender.dataset.body);

function showBusy() {
  for (const sender of [...queryAll("[aria-busy]"), ...busy.values()]) {
    sender.ariaBusy = busy.has(getRequestKey(sender)) ? "true" : null;
  }
}

/** Run `work` for the form or button `sender`, then refresh the page. */
export async function runAction(sender, work) {
  const key = getRequestKey(sender);
  if (busy.has(key)) return;
  busy.set(key, sender);
  showBusy();
  clearErrors(sender);
  try {
    await work();
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    // The page already shows the pending control's receipt and a retry button.
    if (error.code === "control-pending" && sender.dataset.attempt) sender.closest("dialog")?.close();
    const shareDialog = error.code === "checkout-busy" && document.getElementById(sender.dataset.shareDialog);
    if (shareDialog) shareDialog.showModal();
    else if (sender.matches("form") && sender.checkVisibility()) showError(sender, error);
    else showToast(error.message, "bad");
  } finally {
    busy.delete(key);
    showBusy();
  }
  await refresh();
}

export function closeForm(form) {
  discardDraft(form);
  form.closest("dialog")?.close();
}

async function send(sender, values) {
  const { then, done } = sender.dataset;
  const startedAt = location.pathname;
  const { answer, outdated } = await sendIdempotent(sender, buildRequest(sender, values));
  if (outdated) {
    showToast("Your first attempt succeeded, without your later changes. They are still in the form.", "attention");
  } else {
    if (sender.matches("form")) closeForm(sender);
    if (done) showToast(done);
  }
  if (location.pathname === startedAt) SUCCESS_HANDLERS[then]?.(answer, values);
}

on("submit", "form", (_, event) => event.preventDefault());

on("submit", "form[data-url]:not([data-handler])", (form, { submitter }) =>
  runAction(form, async () => {
    await waitForNavigation();
    await parsePlanField(form);
    validate(form);
    const values = { ...readValues(form), ...(submitter?.name && { [submitter.name]: submitter.value }) };
    if ("changes" in form.dataset) {
      if (!Object.keys(values).length) return closeForm(form);
      throwIfConflicting(form);
    }
    await send(form, values);
  }),
);

// Ignore the second click of a double click. It would hit the element that replaced the button, such as the next
// permission request, or Play after Pause.
on("click", ".ask button, button[data-url]", (button, event) => {
  if (event.detail > 1) event.preventDefault();
  else if (button.dataset.url) runAction(button, () => send(button, {}));
});

on("keydown", "form textarea", (field, event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) field.form.requestSubmit();
});

on("click", "[data-opens]", (button) => {
  const dialog = document.getElementById(button.dataset.opens);
  clearErrors(dialog);
  dialog.showModal();
});

on("click", "[data-closes]", (button) => closeForm(button.form));

document.addEventListener("rendered", showBusy);
