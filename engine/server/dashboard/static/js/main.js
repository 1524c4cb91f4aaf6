// The server renders every page. These modules send the actions and keep the page live.
// The order matters: drafts are restored before anything reads the fields.

import "./slots.js";
import "./drafts.js";
import "./actions.js";
import "./shortcuts.js";
import "./creation.js";
import "./depth.js";
import "./graph.js";
import "./preferences.js";
import "./review.js";
import { connect } from "./feed.js";
import { restoreSections } from "./list.js";

restoreSections(document);
document.dispatchEvent(new Event("rendered"));
connect();
