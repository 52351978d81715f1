// Image upload (file input, drag and drop, paste), search filters and pagination, all without a full page load.
import { refreshFragments } from "./live-updates.js";
import { buildFetchArguments, navigateTo, storeUpload, updateHistoryEntry } from "./navigation.js";
import { $, delegateEvent, loadPage, serializeForm, showToast } from "./page.js";

const FILTER_FIELDS = ["folder", "after", "before", "tags"];

function replaceQueryString(url, query) {
  return Object.assign(new URL(url), { search: query }).href;
}

/** Return the active directory, date and tag filters as a query string. */
function serializeFilters() {
  const form = $("[data-refine]") ?? $("form.upload");
  const fields = [...new URLSearchParams(form ? serializeForm(form) : "")];
  return String(new URLSearchParams(fields.filter(([name]) => FILTER_FIELDS.includes(name))));
}

async function searchByUpload(image) {
  if (image.size > document.body.dataset.maxUpload) return showToast(document.body.dataset.tooLarge);
  const [url, query] = [$("form.upload")?.action ?? document.body.dataset.search, serializeFilters()];
  const storedUpload = await storeUpload(image).catch(() => showToast("That file cannot be read."));
  if (storedUpload) await navigateTo({ url, query, upload: storedUpload });
}

delegateEvent("change", "form.upload input[type=file]", (event, input) => {
  if (input.files.length) searchByUpload(input.files[0]);
  input.value = "";
});

document.addEventListener("paste", (event) => {
  const [image] = event.clipboardData.files;
  if (image) searchByUpload(image);
  else if (!event.target.closest?.("input")) showToast("The clipboard holds no picture.");
});

const hasFiles = (event) => event.dataTransfer.types.includes("Files");

document.addEventListener("dragover", (event) => {
  if (!hasFiles(event)) return;
  event.preventDefault();
  $("#drop").hidden = false;
});
document.addEventListener("dragleave", (event) => {
  if (!event.relatedTarget) $("#drop").hidden = true;
});
document.addEventListener("drop", (event) => {
  $("#drop").hidden = true;
  if (!hasFiles(event)) return;
  event.preventDefault();
  if (event.dataTransfer.files.length) searchByUpload(event.dataTransfer.files[0]);
});

function applyDirectoryFilter(select) {
  if ("refine" in select.form.dataset) return select.form.requestSubmit();
  updateHistoryEntry({}, replaceQueryString(location.href, serializeFilters()));
  refreshFragments();
}

// A closed `select` fires `change` on every arrow key, so keyboard input must be confirmed by Enter or the button.
let isKeyboardInput = false;
const isPending = () => !$("#folders button").hidden;
delegateEvent("pointerdown", "#folders", () => (isKeyboardInput = false));
delegateEvent("keydown", "#folders select", (event) => {
  isKeyboardInput = true;
  if (event.key === "Enter" && isPending()) event.preventDefault();
});
delegateEvent("change", "#folders select", (event, select) =>
  isKeyboardInput ? ($("#folders button").hidden = false) : applyDirectoryFilter(select),
);
delegateEvent(
  "keyup",
  "#folders select",
  (event, select) => event.key === "Enter" && isPending() && applyDirectoryFilter(select),
);
delegateEvent("click", "#folders button", () => applyDirectoryFilter($("#folders select")));

delegateEvent("submit", "[data-refine]", (event, form) => {
  event.preventDefault();
  if ("upload" in form.dataset) {
    navigateTo({ url: location.href, upload: history.state.upload, query: serializeForm(form) }, form);
  } else navigateTo({ url: replaceQueryString(form.action, serializeForm(form)) }, form);
});

delegateEvent("click", "#yours .wall a", (event, link) => (link.search = serializeFilters()));

delegateEvent("click", ".results .card a:is(.frame, .like)", (event, link) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  navigateTo({ url: link.href });
});

delegateEvent("click", "#more", async (event, moreButton) => {
  event.preventDefault();
  const [cardCount, scrollTop] = [document.querySelectorAll(".card").length, scrollY];
  const query = new URLSearchParams(history.state?.query);
  query.set("k", moreButton.dataset.k);
  const [url, entry] = moreButton.href
    ? [moreButton.href, {}]
    : [location.href, { ...history.state, query: String(query) }];
  if (!(await loadPage(...buildFetchArguments({ ...entry, url })))) return;
  updateHistoryEntry(entry, url);
  document.querySelectorAll(".card .like")[cardCount]?.focus({ preventScroll: true });
  scrollTo(0, scrollTop);
});
