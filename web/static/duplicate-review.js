// Duplicate review: actions and navigation links replace the page content, and each has a keyboard shortcut.
import { updateHistoryEntry } from "./navigation.js";
import { $, delegateEvent, focusHeading, loadPage, showToast } from "./page.js";

let isRequestPending = false; // prevents a repeated key press from acting on a group that is not displayed yet

async function replaceContent(url, options, form) {
  if (isRequestPending) return;
  isRequestPending = true;
  const [scrollTop, showsDifferences] = [scrollY, $("#differences")?.checked];
  const isLoaded = await loadPage(url, options, form).finally(() => (isRequestPending = false));
  if (!isLoaded) return;
  if ($("[data-address]")) updateHistoryEntry({}, $("[data-address]").dataset.address);
  if ($("#differences")) $("#differences").checked = showsDifferences;
  showToast($("[data-message]")?.textContent ?? "");
  focusHeading();
  scrollTo(0, scrollTop);
  $("[data-skipped]")?.scrollIntoView({ block: "nearest" });
}

delegateEvent("submit", "[data-act]", (event, form) => {
  event.preventDefault();
  replaceContent(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) }, form);
});

delegateEvent("click", "[data-step]", (event, link) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  replaceContent(link.href);
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("select, input:not([type=checkbox])")) {
    return;
  }
  const control = $(`[aria-keyshortcuts="${CSS.escape(event.key)}" i]`);
  if (!control || (event.repeat && !("step" in control.dataset))) return;
  event.preventDefault();
  control.click();
});
