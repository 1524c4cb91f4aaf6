// The change feed. Signals are lost while the socket is down, so every connection begins with a refresh.

import { showToast } from "./dom.js";
import { refresh, showConnectionError } from "./page.js";
import { toUrl } from "./root.js";

const FIRST_RETRY_MS = 250;
const MAX_RETRY_MS = 3_000;

export function connect(retryMs = FIRST_RETRY_MS) {
  const socket = new WebSocket(location.origin.replace("http", "ws") + toUrl("/api/events"));
  socket.onopen = () => {
    retryMs = FIRST_RETRY_MS;
    refresh().then(() => (document.body.dataset.live = socket.readyState === WebSocket.OPEN));
  };
  socket.onmessage = ({ data }) => handleChange(JSON.parse(data));
  socket.onclose = async () => {
    document.body.dataset.live = false;
    // A WebSocket error has no details. A page fetch shows whether the daemon is down or the cookie expired.
    await refresh();
    if (document.getElementById("connection").hidden) showConnectionError("Live updates are off. Reconnecting…");
    setTimeout(connect, retryMs, Math.min(2 * retryMs, MAX_RETRY_MS));
  };
}

function handleChange(change) {
  const view = document.getElementById("main").dataset;
  const follows = view.follows.split(" ");
  const concernsView = ["*", change.topic, change.missionID, change.scheduleID].some(
    (subject) => subject && follows.includes(subject),
  );
  if (concernsView) refresh();
  else refresh("sidebar");

  const announcement = change.announcement;
  if (announcement && !follows.includes(announcement.missionID)) {
    const page = `/projects/${announcement.workspaceID}${announcement.missionID ? `/missions/${announcement.missionID}` : ""}`;
    showToast(announcement.text, "attention", toUrl(page));
  }
}
