// The comparison dialog: outlines the matching region on the query and the match, and overlays the aligned images.
import { $, delegateEvent } from "./page.js";

const REGION_MARGIN_FACTOR = 1.15; // the displayed extent, relative to the matching region
const LAYER_SIDE_PIXELS = 1000; // the side of both square layers in CSS pixels, before they are transformed

/** Solve the augmented matrix `rows` in place, by Gauss-Jordan elimination with partial pivoting. */
function solveLinearSystem(rows) {
  rows.forEach((_, column) => {
    const remainingRows = rows.splice(column).sort((a, b) => Math.abs(b[column]) - Math.abs(a[column]));
    rows.push(...remainingRows);
    const pivot = rows[column].map((value) => value / remainingRows[0][column]);
    rows.forEach((row, rowIndex) => {
      rows[rowIndex] = rowIndex === column ? pivot : row.map((value, i) => value - row[column] * pivot[i]);
    });
  });
  return rows.map((row) => row.at(-1));
}

/** Fit a least-squares homography from `sourcePoints` to `targetPoints`; affine if there are only three points. */
function fitHomography(sourcePoints, targetPoints) {
  const unknownCount = sourcePoints.length > 3 ? 8 : 6;
  const equations = sourcePoints.flatMap(([x, y], pointIndex) => {
    const [u, v] = targetPoints[pointIndex];
    return [
      [...[x, y, 1, 0, 0, 0, -u * x, -u * y].slice(0, unknownCount), u],
      [...[0, 0, 0, x, y, 1, -v * x, -v * y].slice(0, unknownCount), v],
    ];
  });
  const dotColumns = (i, j) => equations.reduce((sum, row) => sum + row[i] * row[j], 0);
  const normalEquations = Array.from({ length: unknownCount }, (_, i) => equations[0].map((_, j) => dotColumns(i, j)));
  const [a, b, c, d, e, f, g = 0, h = 0] = solveLinearSystem(normalEquations);
  return new DOMMatrix([a, d, 0, g, b, e, 0, h, 0, 0, 1, 0, c, f, 0, 1]);
}

function renderRegion(side, image, corners, caption) {
  const figure = $(`[data-side=${side}]`);
  for (const element of [$("img", figure), $(`.stage .${side}`)]) {
    element.removeAttribute("src"); // browsers keep displaying the previous image until the new `src` has loaded
    element.replaceWith(Object.assign(element.cloneNode(), { src: image.source }));
  }
  $("svg", figure).setAttribute("viewBox", `0 0 ${image.width} ${image.height}`);
  $("polygon", figure).setAttribute("points", corners.map(([x, y]) => [x * image.width, y * image.height]).join(" "));
  $("bdi", figure).textContent = caption;
}

function alignLayers(match) {
  const stage = $(".stage");
  const [xs, ys] = [0, 1].map((axis) => match.region.map((corner) => corner[axis]));
  const getMidpoint = (values) => (Math.min(...values) + Math.max(...values)) / 2;
  const getSpan = (values) => Math.min((Math.max(...values) - Math.min(...values)) * REGION_MARGIN_FACTOR, 1);
  const zoom = Math.min(
    stage.clientWidth / (getSpan(xs) * match.width),
    stage.clientHeight / (getSpan(ys) * match.height),
  );
  const viewMatrix = new DOMMatrix()
    .translate(stage.clientWidth / 2, stage.clientHeight / 2)
    .scale(zoom * match.width, zoom * match.height)
    .translate(-getMidpoint(xs), -getMidpoint(ys));
  for (const [side, homography] of [
    ["theirs", new DOMMatrix()],
    ["yours", fitHomography(match.queryRegion, match.region)],
  ]) {
    const { style } = $(`.${side}`, stage);
    style.width = style.height = `${LAYER_SIDE_PIXELS}px`;
    style.transform = viewMatrix.multiply(homography).scale(1 / LAYER_SIDE_PIXELS);
  }
}

function setSplitPosition(percent) {
  $("#explain [type=range]").value = percent;
  $(".stage").style.setProperty("--split", `${$("#explain [type=range]").value}%`);
}

delegateEvent("click", "[data-explain]", (event, button) => {
  const match = JSON.parse(button.dataset.explain);
  const { width, height } = $("#query svg").viewBox.baseVal;
  renderRegion("yours", { source: $("#query img").src, width, height }, match.queryRegion, match.edits.join(", "));
  renderRegion("theirs", match, match.region, match.name);
  setSplitPosition(50);
  $("#explain").showModal();
  const resizeObserver = new ResizeObserver(() => $("#explain")?.open && alignLayers(match));
  resizeObserver.observe($(".stage"));
  $("#explain").onclose = () => resizeObserver.disconnect();
});

delegateEvent("input", "#explain [type=range]", (event, slider) => setSplitPosition(slider.value));

for (const type of ["pointerdown", "pointermove"]) {
  delegateEvent(type, ".stage", (event, stage) => {
    const { left, width } = stage.getBoundingClientRect();
    if (event.buttons) setSplitPosition(((event.clientX - left) / width) * 100);
  });
}

delegateEvent("pointerdown", "#explain", (event, dialog) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (event.clientX < left || event.clientX > right || event.clientY < top || event.clientY > bottom) dialog.close();
});
