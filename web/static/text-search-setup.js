// The panel that enables text search: submits its actions and polls its progress without navigating.
import { $, delegateEvent, fetchPage, showToast } from "./page.js";

const POLL_INTERVAL_MS = 1000;

function replacePanel(page) {
  const [oldPanel, newPanel] = [$("#words"), page && $("#words", page)];
  if (!oldPanel || !newPanel || oldPanel.isEqualNode(newPanel)) return;
  const hadFocus = oldPanel.contains(document.activeElement);
  oldPanel.replaceWith(newPanel);
  if (hadFocus) $("button", newPanel)?.focus({ preventScroll: true });
  if (newPanel.dataset.state === "ready") {
    showToast("Every picture can now be searched by subject and words. Search again to see.");
  }
}

delegateEvent("submit", "#words form", async (event, form) => {
  event.preventDefault();
  replacePanel(
    await fetchPage(form.getAttribute("action"), { method: "POST", body: new URLSearchParams(new FormData(form)) }),
  );
});

async function pollProgress() {
  if ($("#words[data-state=running]") && !document.hidden) replacePanel(await fetchPage($("#words").dataset.source));
  setTimeout(pollProgress, POLL_INTERVAL_MS);
}

setTimeout(pollProgress, POLL_INTERVAL_MS);
