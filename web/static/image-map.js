// A zoomable scatter plot of thumbnails. Points are binned into a grid with one thumbnail per cell, so the number of
// thumbnails drawn per frame is bounded by the canvas size, not by the library size.
import { replaceImageId } from "./page.js";

const MAX_ZOOM = 4096;
const MAX_CACHED_IMAGES = 3000;
const MAX_CONCURRENT_LOADS = 6;
const CLICK_TOLERANCE_PIXELS = 5; // a longer pointer movement is a drag
const PAN_DIRECTIONS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOM_FACTORS = { "+": 1.6, "=": 1.6, "-": 0.625, 0: 0 };

/** Map `values` linearly onto [-0.5, 0.5]; all zeros if they are equal. */
function normalizeRange(values) {
  const [min, max] = [Math.min(...values), Math.max(...values)];
  return Float32Array.from(values, (value) => (max > min ? (value - min) / (max - min) - 0.5 : 0));
}

/** Draws the plot on a canvas and handles pan, zoom and selection. `view` holds the viewport's center and zoom. */
export class ImageMap {
  ids = [];
  visibleTiles = [];
  imageCache = new Map();
  pointers = new Map();
  pendingLoadCount = 0;
  view = { x: 0, y: 0, zoom: 1 };

  /**
   * @param {HTMLCanvasElement} canvas Its `data-tile` and `data-like` are the thumbnail and search URLs of any image.
   * @param {(delayMs?: number) => void} onViewChange Called when `view` changes, and with 0 before navigating away.
   */
  constructor(canvas, onViewChange) {
    Object.assign(this, { canvas, onViewChange });
    new ResizeObserver(() => this.scheduleDraw()).observe(canvas);
    const handlers = {
      pointerdown: this.handlePointerDown,
      pointermove: this.handlePointerMove,
      pointerup: this.handlePointerUp,
      pointercancel: this.handlePointerCancel,
      keydown: this.handleKeyDown,
      wheel: this.handleWheel,
    };
    for (const [type, handler] of Object.entries(handlers)) {
      canvas.addEventListener(type, handler.bind(this), { passive: false });
    }
    canvas.onfocus = canvas.onblur = () => this.scheduleDraw();
    canvas.onpointerleave = () => this.setHoveredTile(undefined);
  }

  /**
   * Replace the plotted images.
   * @param {{ids: number[], points: number[][]}} projection Image ids, and the [x, y] coordinates of each.
   */
  setPoints({ ids, points }) {
    // Each cell shows its first image, and ids are ordered by directory, so sort by hash for an unbiased sample.
    const hashId = (index) => Math.imul(ids[index], 0x9e3779b1);
    const order = [...ids.keys()].sort((a, b) => hashId(a) - hashId(b));
    this.ids = order.map((index) => ids[index]);
    this.xs = normalizeRange(order.map((index) => points[index][0]));
    this.ys = normalizeRange(order.map((index) => -points[index][1]));
    this.scheduleDraw();
  }

  /** In CSS pixels: the side of a grid cell, the extent (`x`, `y`) of the zoomed plot, and the canvas size. */
  get layout() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const cellSide = Math.min(Math.max(width / 26, 40), 60) * Math.min(this.view.zoom ** 0.4, 2.2);
    return {
      cellSide,
      x: (width - Math.min(width / 4, 190)) * this.view.zoom,
      y: (height - 90) * this.view.zoom,
      width,
      height,
    };
  }

  /**
   * Zoom about a point.
   * @param {number} factor Multiplies the zoom, which is clamped to [1, MAX_ZOOM]; 0 resets the viewport.
   * @param {number} [dx] The point's horizontal offset from the canvas center, in CSS pixels.
   * @param {number} [dy] Its vertical offset.
   */
  zoomBy(factor, dx = 0, dy = 0) {
    this.panBy(-dx, -dy, false);
    this.view.zoom = Math.min(Math.max(this.view.zoom * factor, 1), MAX_ZOOM);
    this.panBy(dx, dy);
    if (factor < 1 && this.view.zoom === 1) Object.assign(this.view, { x: 0, y: 0 });
  }

  panBy(dx, dy, bounded = true) {
    const { layout, view } = this;
    const maxOffset = bounded ? 0.5 : Infinity;
    view.x = Math.min(Math.max(view.x - dx / layout.x, -maxOffset), maxOffset);
    view.y = Math.min(Math.max(view.y - dy / layout.y, -maxOffset), maxOffset);
    this.onViewChange();
    this.scheduleDraw();
  }

  scheduleDraw() {
    this.animationFrameId ??= requestAnimationFrame(() => {
      this.animationFrameId = null;
      this.drawFrame();
    });
  }

  drawFrame() {
    const { canvas, layout, view, xs, ys } = this;
    const { cellSide, width, height } = layout;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.fillStyle = context.strokeStyle = getComputedStyle(canvas).color;

    const [originX, originY] = [width / 2 - view.x * layout.x, height / 2 - view.y * layout.y];
    const cells = new Map();
    this.ids.forEach((id, index) => {
      const [column, row] = [
        Math.round((xs[index] * layout.x) / cellSide),
        Math.round((ys[index] * layout.y) / cellSide),
      ];
      const [x, y] = [originX + column * cellSide, originY + row * cellSide];
      if (x < -cellSide || y < -cellSide || x > width + cellSide || y > height + cellSide) return;
      const key = column * 2 ** 20 + row;
      if (!cells.has(key)) cells.set(key, { id, x, y });
    });
    this.visibleTiles = [...cells.values()];

    for (const tile of this.visibleTiles) this.drawTile(context, tile, cellSide - 4);
    const highlightedTile = canvas.matches(":focus-visible")
      ? this.findNearestTile(width / 2, height / 2)
      : this.hoveredTile;
    const tile = this.visibleTiles.find(({ id }) => id === highlightedTile?.id);
    if (tile) {
      context.lineWidth = 6;
      this.drawTile(context, tile, cellSide * 1.6, true);
    }
    canvas.dataset.shown = this.visibleTiles.length;
  }

  drawTile(context, { id, x, y }, side, outlined = false) {
    const image = this.getTileImage(id);
    context.save();
    context.beginPath();
    context.roundRect(x - side / 2, y - side / 2, side, side, side / 9);
    if (outlined) context.stroke();
    if (image?.naturalWidth && image.complete) {
      const { naturalWidth: width, naturalHeight: height } = image;
      const cropSide = Math.min(width, height);
      context.clip();
      context.drawImage(
        image,
        (width - cropSide) / 2,
        (height - cropSide) / 2,
        cropSide,
        cropSide,
        x - side / 2,
        y - side / 2,
        side,
        side,
      );
    } else {
      context.globalAlpha = 0.15;
      context.fill();
    }
    context.restore();
  }

  /** Return the cached thumbnail, or start loading it. The concurrency limit avoids a queue of off-screen requests. */
  getTileImage(id) {
    if (!this.imageCache.has(id) && this.pendingLoadCount < MAX_CONCURRENT_LOADS) {
      const image = new Image();
      image.onload = image.onerror = () => {
        this.pendingLoadCount -= 1;
        this.scheduleDraw();
      };
      image.src = `${replaceImageId(this.canvas.dataset.tile, id)}?size=preview`;
      this.pendingLoadCount += 1;
      this.imageCache.set(id, image);
      if (this.imageCache.size > MAX_CACHED_IMAGES) this.imageCache.delete(this.imageCache.keys().next().value);
    }
    return this.imageCache.get(id);
  }

  findNearestTile(x, y, maxDistance = Infinity) {
    const getDistance = (tile) => Math.max(Math.abs(tile.x - x), Math.abs(tile.y - y));
    return this.visibleTiles
      .filter((tile) => getDistance(tile) <= maxDistance)
      .sort((a, b) => getDistance(a) - getDistance(b))[0];
  }

  findTileAtPointer(event) {
    return this.findNearestTile(event.offsetX, event.offsetY, this.layout.cellSide / 2);
  }

  setHoveredTile(tile) {
    if (tile?.id !== this.hoveredTile?.id) this.scheduleDraw();
    this.hoveredTile = tile;
    this.canvas.classList.toggle("over", Boolean(tile));
  }

  searchByTile(tile) {
    this.onViewChange(0);
    if (tile) location.assign(replaceImageId(this.canvas.dataset.like, tile.id));
  }

  zoomAt(factor, { offsetX, offsetY }) {
    this.zoomBy(factor, offsetX - this.canvas.clientWidth / 2, offsetY - this.canvas.clientHeight / 2);
  }

  handlePointerDown(event) {
    if (event.button !== 0) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.dragDistance = this.pointers.size ? Infinity : 0;
    this.pointers.set(event.pointerId, event);
  }

  handlePointerMove(event) {
    const previousEvent = this.pointers.get(event.pointerId);
    if (!previousEvent) return this.setHoveredTile(this.findTileAtPointer(event));
    const otherPointer = [...this.pointers.values()].find(({ pointerId }) => pointerId !== event.pointerId);
    const getDistance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);
    this.dragDistance += getDistance(event, previousEvent);
    this.pointers.set(event.pointerId, event);
    if (otherPointer) {
      this.zoomAt(getDistance(event, otherPointer) / (getDistance(previousEvent, otherPointer) || 1), otherPointer);
    } else this.panBy(event.clientX - previousEvent.clientX, event.clientY - previousEvent.clientY);
  }

  handlePointerUp(event) {
    if (this.pointers.delete(event.pointerId) && this.dragDistance < CLICK_TOLERANCE_PIXELS) {
      this.searchByTile(this.findTileAtPointer(event));
    }
  }

  handlePointerCancel(event) {
    this.pointers.delete(event.pointerId);
  }

  /** At minimum zoom, scrolling down keeps its default action of scrolling the page. */
  handleWheel(event) {
    if (event.deltaY > 0 && this.view.zoom === 1) return;
    event.preventDefault();
    this.zoomAt(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), event);
  }

  handleKeyDown(event) {
    const { cellSide, width, height } = this.layout;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in PAN_DIRECTIONS) this.panBy(...PAN_DIRECTIONS[event.key].map((step) => step * cellSide));
    else if (event.key in ZOOM_FACTORS) this.zoomBy(ZOOM_FACTORS[event.key]);
    else if (event.key === "Enter") this.searchByTile(this.findNearestTile(width / 2, height / 2));
    else return;
    event.preventDefault();
  }
}
