// Shared DOM and fetch helpers. The server renders every page; scripts fetch the HTML and replace fragments of the DOM.

/**
 * Shorthand for `querySelector`.
 * @param {string} selector
 * @param {ParentNode} [root] The node to search in.
 * @returns {Element | null} The first matching descendant of `root`.
 */
export const $ = (selector, root = document) => root.querySelector(selector);

/**
 * Register a delegated listener on the document, so that it also covers elements inserted later.
 * @param {string} type The event type.
 * @param {string} selector Must match the event's target or one of its ancestors.
 * @param {(event: Event, element: Element) => void} handler Receives the closest element that matches `selector`.
 */
export function delegateEvent(type, selector, handler) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handler(event, target);
  });
}

let toastTimer;

/**
 * Show a notification for five seconds, replacing the previous one.
 * @param {string} text Plain text; an empty string hides the notification.
 */
export function showToast(text) {
  $("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), 5000);
}

/**
 * Fetch and parse a page of the site, including error pages.
 * @param {string} url
 * @param {RequestInit} [options] Passed to `fetch`.
 * @returns {Promise<(Document & {ok: boolean}) | null>} The document, with `ok` true for a 2xx status. Null if the
 *   request was aborted, or, with a toast, if it failed or the response has no `main` element.
 */
export async function fetchPage(url, options) {
  try {
    const response = await fetch(url, options);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if ($("main", page)) return Object.assign(page, { ok: response.ok });
    showToast(`The server answered ${response.status} ${response.statusText}.`);
  } catch (error) {
    if (error.name !== "AbortError") showToast("The server does not answer. Is eigenlens still running?");
  }
  return null;
}

/**
 * Clear the form's error message, and show the one in `page`: below the form's fields, or as a toast if it has none.
 * @param {HTMLFormElement} form
 * @param {Document & {ok: boolean}} page The response to the form's request. If it is `ok`, no message is shown.
 */
export function showFormError(form, page) {
  $("[role=alert]", form)?.remove();
  if (page.ok) return;
  const reason = $("main [role=alert]", page).textContent;
  if (!$(".field", form)) return showToast(reason);
  form.append(Object.assign(document.createElement("p"), { className: "problem", role: "alert", textContent: reason }));
}

/** Dispatch the `swapped` event, which notifies other modules that fragments of the DOM were replaced. */
export const dispatchSwapEvent = () => document.dispatchEvent(new Event("swapped"));

let abortController;

/**
 * Fetch a page and replace the title, main content and navigation with its own. Aborts any pending call.
 * @param {string} url
 * @param {RequestInit} [options] Passed to `fetch`.
 * @param {HTMLFormElement} [form] The submitted form. An error response is then shown in it, and replaces nothing.
 * @returns {Promise<boolean>} Whether the content was replaced.
 */
export async function loadPage(url, options, form) {
  abortController?.abort();
  const { signal } = (abortController = new AbortController());
  $("main").setAttribute("aria-busy", "true");
  const page = await fetchPage(url, { ...options, signal });
  if (signal.aborted) return false;
  $("main").removeAttribute("aria-busy");
  if (page && form) showFormError(form, page);
  if (!page || (form && !page.ok)) return false;
  document.title = page.title;
  for (const selector of ["main", ".top nav", "#kept-limits"]) {
    if ($(selector, page)) $(selector).replaceWith($(selector, page));
  }
  dispatchSwapEvent();
  return true;
}

/** Move focus to the main heading, so that screen readers announce the new content. */
export function focusHeading() {
  const heading = $("#label") ?? $("h1");
  heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
}

/**
 * Serialize a form, omitting empty fields and files.
 * @param {HTMLFormElement} form
 * @returns {string} A query string without the leading `?`.
 */
export function serializeForm(form) {
  return String(new URLSearchParams([...new FormData(form)].filter(([, value]) => value && !(value instanceof File))));
}

/**
 * Build the multipart body of an image upload.
 * @param {string} query A query string; each parameter becomes a form field.
 * @param {Blob} image The value of the `image` field.
 * @returns {FormData}
 */
export function buildUploadForm(query, image) {
  const formData = new FormData();
  for (const [name, value] of new URLSearchParams(query)) formData.append(name, value);
  formData.set("image", image);
  return formData;
}

/**
 * Substitute an image id in a URL that the server generated for another image.
 * @param {string} url Its last run of digits must be the image id.
 * @param {number | string} imageId
 * @returns {string}
 */
export function replaceImageId(url, imageId) {
  return url.replace(/\d+(?=\D*$)/, imageId);
}
