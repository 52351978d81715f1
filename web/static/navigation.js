// Client-side navigation. A history entry holds the URL and, after an upload, the `upload` and its `query` string.
// The server stores no uploads. The bytes are in `history.state`, so they survive Back and reload until the tab closes.
import { buildUploadForm, focusHeading, loadPage, showToast } from "./page.js";

const MAX_HISTORY_UPLOAD_BYTES = 15e6; // browsers reject a larger `history.state`
const largeUploads = new Map(); // uploads above that limit, by random key; lost when the page unloads

/**
 * Update the current history entry without navigating.
 * @param {object} fields Merged into `history.state`.
 * @param {string} [url] The entry's new URL; unchanged if omitted.
 */
export const updateHistoryEntry = (fields, url) => history.replaceState({ ...history.state, ...fields }, "", url);

/**
 * Copy a file's bytes into memory, since the file may be moved or deleted before the next request.
 * @param {File} file
 * @returns {Promise<{name: string, bytes: ArrayBuffer} | {key: number}>} The `upload` field of a history entry: the
 *   content, or its key in `largeUploads` if it exceeds `MAX_HISTORY_UPLOAD_BYTES`. Rejects if the file is unreadable.
 */
export async function storeUpload(file) {
  const upload = { name: file.name, bytes: await file.arrayBuffer() };
  if (file.size <= MAX_HISTORY_UPLOAD_BYTES) return upload;
  const key = Math.random();
  largeUploads.set(key, upload);
  return { key };
}

/**
 * Build the request that renders a history entry: a POST if its upload is available, otherwise a GET.
 * @param {{url?: string, upload?: object, query?: string}} [entry] Defaults to the current entry.
 * @returns {[string, RequestInit]} The arguments of `fetch`.
 */
export function buildFetchArguments({ url = location.href, upload, query } = history.state ?? {}) {
  const { name, bytes } = largeUploads.get(upload?.key) ?? upload ?? {};
  return [url, bytes ? { method: "POST", body: buildUploadForm(query, new File([bytes], name)) } : {}];
}

/**
 * Load a page and push a history entry for it. Pushes nothing if `loadPage` replaced no content.
 * @param {{url: string, upload?: object, query?: string}} entry
 * @param {HTMLFormElement} [form] The submitted form, in which an error response is shown.
 * @returns {Promise<void>}
 */
export async function navigateTo({ url, ...entry }, form) {
  updateHistoryEntry({ scroll: scrollY });
  if (!(await loadPage(...buildFetchArguments({ url, ...entry }), form))) return;
  history.pushState(entry, "", url);
  scrollTo(0, 0);
  focusHeading();
}

async function restoreHistoryEntry() {
  const { upload, scroll = 0 } = history.state;
  if (upload?.key && !largeUploads.has(upload.key)) showToast("That picture was too large to keep. Choose it again.");
  if (await loadPage(...buildFetchArguments())) scrollTo(0, scroll);
}

// Entries created by URL fragment navigation have no state; the browser handles them.
addEventListener("popstate", ({ state }) => state && restoreHistoryEntry());
addEventListener("pagehide", () => history.state?.upload && updateHistoryEntry({ scroll: scrollY }));
if (history.state?.upload) restoreHistoryEntry();
