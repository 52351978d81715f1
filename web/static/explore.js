// The Explore page. The URL stores the feature space, image id and component count; `history.state`, the viewport.
import { ImageMap } from "./image-map.js";
import { updateHistoryEntry } from "./navigation.js";
import { $, delegateEvent, replaceImageId, showToast } from "./page.js";

let imageMap;
let saveTimer;

/** Debounced, since browsers rate-limit `history.replaceState`. A `delayMs` of 0 saves synchronously. */
function scheduleStateSave(delayMs = 250) {
  const saveState = () => {
    if (!imageMap.canvas.isConnected) return;
    const query = new URLSearchParams({
      space: $("#space")?.value ?? "pixels",
      id: $(".rebuild [name=id]").value,
      k: $("#k").value,
    });
    updateHistoryEntry({ view: imageMap.view }, `?${query}${location.hash}`);
  };
  clearTimeout(saveTimer);
  if (delayMs) saveTimer = setTimeout(saveState, delayMs);
  else saveState();
}

function initializeMap() {
  if (!$("#map") || $("#map") === imageMap?.canvas) return;
  imageMap = new ImageMap($("#map"), scheduleStateSave);
  Object.assign(imageMap.view, history.state?.view);
  loadProjection($("#space")?.value ?? "pixels");
}

async function loadProjection(space) {
  const { points, total } = $("#map").dataset;
  const response = await fetch(`${points}?space=${space}`);
  const projection = await response.json();
  if (!response.ok) return showToast(projection.error);
  imageMap.setPoints(projection);
  const imageCount = projection.ids.length.toLocaleString("en");
  const subject = projection.ids.length < total ? `A sample of ${imageCount} pictures` : `All ${imageCount}`;
  $("#map-note").textContent = `${subject} on the first two components`;
}

/** Show the PCA reconstruction for the slider's value. At most one request is pending; `onload` starts the next. */
function updateReconstruction() {
  if (!$("#rebuilt")) return;
  const [image, componentCount] = [$("#rebuilt"), Number($("#k").value)];
  const url = `${replaceImageId(image.src.split("?")[0], $(".rebuild [name=id]").value)}?k=${componentCount}`;
  image.onload = updateReconstruction;
  if (image.complete && image.src !== url) image.src = url;

  const explainedVariance = JSON.parse($("#curve").dataset.kept);
  const { x, y } = $("#curve polyline").points[componentCount];
  $("#curve circle").setAttribute("cx", x);
  $("#curve circle").setAttribute("cy", y);
  $("#kept").textContent = `${Math.round(explainedVariance[componentCount] * 100)}%`;
  $(".rebuild output").textContent = `${componentCount} component${componentCount === 1 ? "" : "s"}`;
}

delegateEvent("input", "#k", updateReconstruction);
delegateEvent("change", "#k", () => scheduleStateSave(0));
delegateEvent("change", "#space", (event, select) => {
  imageMap.zoomBy(0);
  scheduleStateSave(0);
  loadProjection(select.value);
});
delegateEvent("click", "[data-zoom]", (event, button) => imageMap.zoomBy(Number(button.dataset.zoom)));

delegateEvent("click", ".strip a", (event, link) => {
  event.preventDefault();
  const { id } = link.dataset;
  const [sourceImage, inputImage] = document.querySelectorAll(".steps img");
  Object.assign(sourceImage, { src: $("img", link).src, alt: $("img", link).alt });
  inputImage.src = replaceImageId(inputImage.src, id);
  $(".rebuild [name=id]").value = id;
  $(".strip [aria-current]")?.removeAttribute("aria-current");
  link.setAttribute("aria-current", "true");
  updateReconstruction();
  scheduleStateSave(0);
});

document.addEventListener("swapped", initializeMap);
initializeMap();
