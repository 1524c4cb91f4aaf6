// The dashboard is served under a secret path prefix, which hides its cookie from servers on other ports.

import { device } from "./storage.js";

const ROOT = new URL("../..", import.meta.url).pathname.slice(0, -1);

export const toUrl = (path) => ROOT + path;

export const getCurrentPath = () => location.pathname.slice(ROOT.length);

export const toProjectUrl = (path = "") => toUrl(`/projects/${document.getElementById("main").dataset.project}${path}`);

device.set("root", ROOT); // the sign-in error page reads this to redirect here
