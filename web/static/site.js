// The entry point: imports each feature module, and registers the handlers common to all pages.
import "./comparison.js";
import "./crop-selection.js";
import "./duplicate-review.js";
import "./explore.js";
import "./live-updates.js";
import "./search.js";
import "./text-search-setup.js";
import "./webcam.js";
import { $, delegateEvent, showToast } from "./page.js";

// Following the skip link's URL fragment would push a history entry without the current upload.
delegateEvent("click", ".skip", (event) => {
  event.preventDefault();
  $("main").focus();
});

delegateEvent("click", "[data-copy]", async (event, button) => {
  const path = JSON.parse(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(path);
    showToast("Path copied.");
  } catch {
    prompt("Copy this path:", path); // the Clipboard API requires a secure context (localhost or HTTPS)
  }
});
