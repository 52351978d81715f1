// Polls the server for the progress and result of background jobs, and refreshes the fragments that depend on them.
// A fragment's `data-live` attribute sets when it is refreshed: on each `change` of the library, once the indexer is
// `idle`, or `always` (every few seconds).
import { buildFetchArguments } from "./navigation.js";
import { $, delegateEvent, dispatchSwapEvent, fetchPage, focusHeading, showFormError } from "./page.js";

const BUSY_POLL_INTERVAL_MS = 500;
const IDLE_POLL_INTERVAL_MS = 2000;
const MIN_REFRESH_INTERVAL_MS = 1500; // applies while a job is running
const CONTROL_SELECTOR = "a, button, select, summary, input, canvas, h1";

const banner = $("#indexing");
let [libraryVersion, lastJobEnd] = [banner.dataset.version, banner.dataset.ended].map(Number);
let [hasChanged, needsFullRefresh, isConnected, lastRefreshTime] = [false, !banner.hidden, true, 0];
let pollTimer;

function setStatusMessage(text, isError) {
  $("#outcome [role=status]").textContent = text;
  $("#outcome").classList.toggle("failed", isError);
}

/** Return a key that identifies a control by its name and target, independently of its position in the page. */
function getControlKey(control) {
  const fields = control.form && control.matches("button") ? [...new FormData(control.form)] : [];
  const name = control.id || control.name || control.ariaLabel || control.matches("h1") || control.textContent;
  return JSON.stringify([name, control.getAttribute("href"), control.dataset.copy, control.form?.action, fields]);
}

function replaceFragment(oldFragment, newFragment) {
  const focusedKey = oldFragment.contains(document.activeElement) && getControlKey(document.activeElement);
  const openKeys = [...oldFragment.querySelectorAll("[open] > summary")].map(getControlKey);
  const directoryId = $("#folders select")?.value;
  oldFragment.replaceWith(newFragment);
  for (const summary of newFragment.querySelectorAll("summary")) {
    summary.parentElement.open = openKeys.includes(getControlKey(summary));
  }
  if (directoryId && $(`#folders [value="${directoryId}"]`)) $("#folders select").value = directoryId;
  const controlToFocus = [...newFragment.querySelectorAll(CONTROL_SELECTOR)].find(
    (control) => getControlKey(control) === focusedKey,
  );
  if (controlToFocus && !controlToFocus.matches("h1")) controlToFocus.focus({ preventScroll: true });
  else if (focusedKey) focusHeading();
}

const serverHtml = new WeakMap(); // each fragment's HTML as the server sent it, before scripts modified it

/**
 * Fetch the current page again, and replace the live fragments whose HTML has changed.
 * @param {string} [selector] The fragments to refresh; each needs an `id`.
 * @returns {Promise<boolean>} Whether they are now up to date: false if the request failed or a navigation intervened.
 */
export async function refreshFragments(selector = "[data-live]") {
  const main = $("main:not([aria-busy])");
  if (!main || !$(selector)) return Boolean(main);
  const requestedUrl = location.href;
  const page = await fetchPage(...buildFetchArguments());
  if (!page || !main.isConnected || requestedUrl !== location.href) return false;
  for (const oldFragment of main.querySelectorAll(selector)) {
    const newFragment = page.getElementById(oldFragment.id);
    if (
      !newFragment ||
      !oldFragment.isConnected ||
      newFragment.outerHTML === (serverHtml.get(oldFragment) ?? oldFragment.outerHTML)
    )
      continue;
    serverHtml.set(newFragment, newFragment.outerHTML);
    replaceFragment(oldFragment, newFragment);
  }
  lastRefreshTime = Date.now();
  dispatchSwapEvent();
  return true;
}

async function updateProgressBanner(progressBanner) {
  const response = await fetch(progressBanner.dataset.poll);
  const job = await response.json();
  if (!response.ok) {
    throw new RangeError(response.status === 401 ? "You are signed out. Reload to sign in." : job.error);
  }
  const progressBar = $("progress", progressBanner);
  if (job.stage) $("[data-stage]", progressBanner).textContent = job.stage[0].toUpperCase() + job.stage.slice(1);
  const counts = [job.done, job.total].filter(Boolean).map((count) => count.toLocaleString("en"));
  $("[data-count]", progressBanner).textContent = job.done ? counts.join(" of ") : "";
  if (job.total) Object.assign(progressBar, { max: job.total, value: job.done });
  else progressBar.removeAttribute("value");
  return job;
}

/** Update the progress banners, the status message and any stale fragments. Return whether a job is running. */
async function syncWithServer() {
  const job = await updateProgressBanner(banner);
  if (job.ended !== lastJobEnd && (job.error || job.outcome)) {
    setStatusMessage(job.error ? `Indexing stopped: ${job.error}` : job.outcome, Boolean(job.error));
  } else if (!isConnected) setStatusMessage("Connected again.", false);
  else if (!banner.hidden && !job.running && !$("#outcome [role=status]").textContent) {
    setStatusMessage("Indexing has ended.", false);
  }
  hasChanged ||=
    job.version !== libraryVersion || job.ended !== lastJobEnd || job.running === banner.hidden || !isConnected;
  needsFullRefresh ||= hasChanged || ($("#finding") && !(await updateProgressBanner($("#finding"))).running);
  [libraryVersion, lastJobEnd, isConnected, banner.hidden] = [job.version, job.ended, true, !job.running];

  if (needsFullRefresh && !job.running) hasChanged = needsFullRefresh = !(await refreshFragments());
  else if (Date.now() - lastRefreshTime > MIN_REFRESH_INTERVAL_MS) {
    // Replacing a focused `select` would close its dropdown.
    const selector = hasChanged
      ? "[data-live=always], [data-live=change]:not(:has(select:focus))"
      : "[data-live=always]";
    hasChanged = !(await refreshFragments(selector)) && hasChanged;
  }
  return job.running || Boolean($("#finding"));
}

function handlePollError(error) {
  const message = "The connection to eigenlens is lost, so this page may be out of date. Is it still running?";
  if (isConnected) setStatusMessage(error instanceof RangeError ? error.message : message, true);
  [isConnected, banner.hidden] = [false, true];
}

async function pollServer() {
  const isBusy = !document.hidden && (await syncWithServer().catch(handlePollError));
  clearTimeout(pollTimer);
  pollTimer = setTimeout(pollServer, isBusy ? BUSY_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS);
}

// `data-ask` forms submit without navigating: an error is shown in the form, and the next poll shows the change.
delegateEvent("submit", "[data-ask]", async (event, form) => {
  event.preventDefault();
  setStatusMessage("", false);
  const page = await fetchPage(form.getAttribute("action"), {
    method: "POST",
    body: new URLSearchParams(new FormData(form)),
  });
  if (page) showFormError(form, page);
  if (page?.ok) form.reset();
  pollServer();
});

delegateEvent("click", "#outcome button", () => setStatusMessage("", false));

pollTimer = setTimeout(pollServer, BUSY_POLL_INTERVAL_MS);
