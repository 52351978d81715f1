// Selects a crop of the query image by dragging, and searches with it.
import { $, delegateEvent } from "./page.js";

const MIN_CROP_SIDE_PIXELS = 8; // in screen pixels, not image pixels

function submitCrop(box) {
  $("#refine [name=box]").value = box;
  $("#refine").requestSubmit();
}

delegateEvent("click", "#whole", () => submitCrop(""));

// Touch input scrolls the page unless the `#pick` toggle button is pressed.
delegateEvent("click", "#pick", (event, button) => (button.ariaPressed = button.ariaPressed !== "true"));

delegateEvent("pointerdown", "#query", (downEvent, frame) => {
  if (downEvent.button !== 0 || (downEvent.pointerType === "touch" && $("#pick").ariaPressed !== "true")) return;
  const [overlay, outline] = [$("svg", frame), $(".box", frame)];
  const { width, height } = overlay.viewBox.baseVal;
  const previousPoints = outline.getAttribute("points") ?? "";
  const screenToImage = overlay.getScreenCTM().inverse();
  const clampCoordinate = (value, max) => Math.round(Math.min(Math.max(value, 0), max));

  function drawSelection(event) {
    const corners = [downEvent, event].map((pointerEvent) =>
      new DOMPoint(pointerEvent.clientX, pointerEvent.clientY).matrixTransform(screenToImage),
    );
    const [left, right] = corners.map(({ x }) => clampCoordinate(x, width)).sort((a, b) => a - b);
    const [top, bottom] = corners.map(({ y }) => clampCoordinate(y, height)).sort((a, b) => a - b);
    outline.setAttribute("points", `${left},${top} ${right},${top} ${right},${bottom} ${left},${bottom}`);
    const shorterSide = Math.min(right - left, bottom - top) / screenToImage.a;
    return shorterSide >= MIN_CROP_SIDE_PIXELS ? [left, top, right, bottom] : null;
  }

  frame.setPointerCapture(downEvent.pointerId);
  frame.onpointermove = drawSelection;
  frame.onpointerup = frame.onpointercancel = (event) => {
    frame.onpointermove = frame.onpointerup = frame.onpointercancel = null;
    const box = event.type === "pointerup" && drawSelection(event);
    if (box) submitCrop(box.join(","));
    else outline.setAttribute("points", previousPoints);
  };
});
