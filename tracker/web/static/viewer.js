// An image viewer with two SVG panes, "before" and "after", that share one viewport. All
// coordinates are eye coordinates: millimetres from the fovea. web/overlay.py builds the overlay.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const FULL_RESOLUTION_ZOOM = 1.3;
const MAX_ZOOM = 40;
const WHEEL_ZOOM_SCALE = 400; // The wheel delta that zooms by a factor of e.
const DRAG_THRESHOLD_PX = 4;
const HIT_TOLERANCE_PX = 8; // A small lesion is hard to click exactly.
const MAX_MARKED_RADIUS_MM = 0.25; // A larger lesion does not get a larger marker.
const MARKER_MARGIN_MM = 0.1;
const NOTICES_BY_STATE = {
  loading: "Loading…",
  failed: "This photograph could not be shown. Reload the page.",
  ready: "",
};

// The vertices of each change marker, in units of the marker's radius.
const CIRCLE_VERTEX_COUNT = 24;
const CIRCLE = Array.from({ length: CIRCLE_VERTEX_COUNT }, (_, index) => {
  const angle = (2 * Math.PI * index) / CIRCLE_VERTEX_COUNT;
  return [Math.cos(angle), Math.sin(angle)];
});
const TRIANGLE = [
  [0, -1.4],
  [1.25, 0.85],
  [-1.25, 0.85],
];
const SQUARE = [
  [-0.9, -0.9],
  [0.9, -0.9],
  [0.9, 0.9],
  [-0.9, 0.9],
];
const MARKERS_BY_STATUS = {
  new: CIRCLE,
  grown: TRIANGLE,
  resolved: SQUARE,
  shrunk: TRIANGLE.map(([x, y]) => [x, -y]),
};

/** Return one outline per lesion: that of the "after" pane if the lesion is in both panes. */
export function listLesions(overlay) {
  const outlinesByLesionId = new Map();
  for (const outline of [...overlay.before, ...overlay.after]) {
    outlinesByLesionId.set(outline.lesion, outline);
  }
  return [...outlinesByLesionId.values()];
}

export class Viewer {
  overlay = null;
  /** The centre `x` and `y` in mm, and the `zoom`, which is 1 for the full extent. */
  viewport = null;
  cursorRadiusMm = 0;

  #element;
  #panes;
  /** Each pane's image URL and loading state, or null while the panes are cleared. */
  #images = null;

  /** `onClick` receives the pane's name and the clicked point. */
  constructor(element, onClick) {
    this.#element = element;
    this.#panes = {
      before: element.querySelector(".before"),
      after: element.querySelector(".after"),
    };
    for (const [paneName, pane] of Object.entries(this.#panes)) {
      this.#bindPointerEvents(pane.querySelector("svg"), (point) => onClick(paneName, point));
    }
  }

  /** Show only each pane's date and the notice for `state`, until `showVisits` is called. */
  clearPanes(dates, state) {
    this.#images = null;
    for (const [paneName, pane] of Object.entries(this.#panes)) {
      pane.querySelector(".date").textContent = dates[paneName];
      this.#setPaneState(paneName, state);
    }
  }

  /** Draw `overlay`, and start to load each pane's image from `imageUrls`. */
  showVisits(overlay, imageUrls) {
    this.overlay = overlay;
    this.#images = {
      before: createImageState(imageUrls.before),
      after: createImageState(imageUrls.after),
    };
    const [x, y, width, height] = overlay.extent;
    // Both panes get every marker, so that it also shows where a lesion is absent.
    const changedLesions = listLesions(overlay).filter(({ status }) => status in MARKERS_BY_STATUS);
    for (const [paneName, pane] of Object.entries(this.#panes)) {
      setAttributes(pane.querySelector("image"), { x, y, width, height });
      this.#loadImage(paneName, { isFullResolution: false });
      pane.querySelector(".grid").style.visibility = overlay.has_fovea ? "" : "hidden";
      const outlinePolygons = overlay[paneName].flatMap(createOutlinePolygons);
      pane.querySelector(".outlines").replaceChildren(...outlinePolygons);
      pane.querySelector(".changes").replaceChildren(...changedLesions.map(createMarker));
    }
    if (this.viewport) {
      this.updateViewport();
    } else {
      this.resetViewport();
    }
  }

  isPaneReady(paneName) {
    return this.#panes[paneName].dataset.state === "ready";
  }

  /**
   * Return the smallest outline of a pane that contains `point`, else the nearest outline within
   * `HIT_TOLERANCE_PX`, else null.
   */
  findOutlineAt(paneName, point) {
    const hits = this.overlay[paneName].map((outline) => hitTestOutline(outline, point));
    if (hits.length === 0) {
      return null;
    }
    const [bestHit] = hits.sort(compareHits);
    const pixelsPerMm = this.#panes[paneName].querySelector("svg").getScreenCTM().a;
    const toleranceMm = HIT_TOLERANCE_PX / pixelsPerMm;
    return bestHit.isInside || bestHit.distanceMm < toleranceMm ? bestHit.outline : null;
  }

  /** Fit the full extent into the panes. */
  resetViewport() {
    const [left, top, width, height] = this.overlay.extent;
    this.updateViewport({ x: left + width / 2, y: top + height / 2, zoom: 1 });
  }

  /** Apply any of `x`, `y` and `zoom` in `changes`, and redraw the panes and the cursor. */
  updateViewport(changes = {}) {
    this.viewport = { ...this.viewport, ...changes };
    const { x, y, zoom } = this.viewport;
    const { width, height } = this.#getViewportSize();
    const viewBox = [x - width / 2, y - height / 2, width, height];
    for (const [paneName, pane] of Object.entries(this.#panes)) {
      setAttributes(pane.querySelector("svg"), { viewBox });
      if (zoom > FULL_RESOLUTION_ZOOM) {
        this.#requestFullResolution(paneName);
      }
    }
    this.setCircle("cursor", { x, y }, this.cursorRadiusMm);
  }

  /** Move the viewport by fractions of its width. */
  panBy(xFraction, yFraction) {
    const { width } = this.#getViewportSize();
    this.updateViewport({
      x: this.viewport.x + xFraction * width,
      y: this.viewport.y + yFraction * width,
    });
  }

  /** Multiply the zoom by `factor`, keeping the point `anchor` fixed on the screen. */
  zoomBy(factor, anchor = this.viewport) {
    const zoom = Math.min(Math.max(this.viewport.zoom * factor, 1), MAX_ZOOM);
    const offsetScale = this.viewport.zoom / zoom;
    this.updateViewport({
      x: anchor.x + (this.viewport.x - anchor.x) * offsetScale,
      y: anchor.y + (this.viewport.y - anchor.y) * offsetScale,
      zoom,
    });
  }

  /** Position the "cursor" or "selection" circle in both panes. */
  setCircle(className, centre, radiusMm) {
    for (const circle of this.#element.querySelectorAll(`.${className}`)) {
      setAttributes(circle, { cx: centre.x, cy: centre.y, r: radiusMm });
    }
  }

  #getViewportSize() {
    const [, , extentWidth, extentHeight] = this.overlay.extent;
    const { zoom } = this.viewport;
    return { width: extentWidth / zoom, height: extentHeight / zoom };
  }

  #setPaneState(paneName, state) {
    const pane = this.#panes[paneName];
    pane.dataset.state = state;
    pane.querySelector(".notice").textContent = NOTICES_BY_STATE[state];
  }

  #requestFullResolution(paneName) {
    const imageState = this.#images?.[paneName];
    if (imageState && !imageState.isFullResolutionRequested) {
      imageState.isFullResolutionRequested = true;
      this.#loadImage(paneName, { isFullResolution: true });
    }
  }

  /** Load and display a pane's image. If the full resolution fails, the preview remains. */
  async #loadImage(paneName, { isFullResolution }) {
    const images = this.#images;
    const imageState = images[paneName];
    const objectUrl = await fetchImage(`${imageState.url}&full=${isFullResolution}`);
    const isSuperseded = images !== this.#images;
    const isLatePreview = !isFullResolution && imageState.isFullResolutionLoaded;
    if (isSuperseded || isLatePreview) {
      return;
    }
    if (!objectUrl) {
      if (!isFullResolution) {
        this.#setPaneState(paneName, "failed");
      }
      return;
    }
    const imageElement = this.#panes[paneName].querySelector("image");
    URL.revokeObjectURL(imageElement.getAttribute("href"));
    setAttributes(imageElement, { href: objectUrl, "data-full": isFullResolution });
    imageState.isFullResolutionLoaded = isFullResolution;
    this.#setPaneState(paneName, "ready");
  }

  /** Bind click, drag to pan, and wheel or pinch to zoom. */
  #bindPointerEvents(svg, onClick) {
    const lastEventsByPointerId = new Map();
    let dragAnchor = null;
    let dragDistancePx = 0;

    const measurePinchDistance = () => {
      const [firstEvent, secondEvent] = lastEventsByPointerId.values();
      return measureScreenDistance(firstEvent, secondEvent);
    };

    svg.onwheel = (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY / WHEEL_ZOOM_SCALE), toEyePoint(svg, event));
    };
    svg.onpointerdown = (event) => {
      svg.setPointerCapture(event.pointerId);
      lastEventsByPointerId.set(event.pointerId, event);
      if (lastEventsByPointerId.size === 1) {
        dragAnchor = toEyePoint(svg, event);
        dragDistancePx = 0;
      } else {
        // A pinch must neither pan nor end in a click.
        dragAnchor = null;
        dragDistancePx = Infinity;
      }
    };
    svg.onpointermove = (event) => {
      const point = toEyePoint(svg, event);
      const previousEvent = lastEventsByPointerId.get(event.pointerId);
      if (!previousEvent) {
        this.setCircle("cursor", point, this.cursorRadiusMm);
        return;
      }
      const previousPinchDistancePx = lastEventsByPointerId.size > 1 ? measurePinchDistance() : 0;
      lastEventsByPointerId.set(event.pointerId, event);
      dragDistancePx += measureScreenDistance(event, previousEvent);
      if (previousPinchDistancePx > 0) {
        this.zoomBy(measurePinchDistance() / previousPinchDistancePx);
      } else if (dragAnchor && dragDistancePx > DRAG_THRESHOLD_PX) {
        this.updateViewport({
          x: this.viewport.x + dragAnchor.x - point.x,
          y: this.viewport.y + dragAnchor.y - point.y,
        });
      }
    };
    svg.onpointercancel = (event) => {
      lastEventsByPointerId.delete(event.pointerId);
    };
    svg.onpointerup = (event) => {
      const isTrackedPointer = lastEventsByPointerId.delete(event.pointerId);
      const isPrimaryButton = event.button === 0;
      if (isTrackedPointer && isPrimaryButton && dragDistancePx <= DRAG_THRESHOLD_PX) {
        onClick(toEyePoint(svg, event));
      }
    };
  }
}

// Images

function createImageState(url) {
  return { url, isFullResolutionRequested: false, isFullResolutionLoaded: false };
}

/** Fetch and decode an image. Resolve to its object URL, or to null if either step fails. */
async function fetchImage(url) {
  try {
    const response = await fetch(url);
    const image = new Image();
    image.src = URL.createObjectURL(await response.blob());
    await image.decode();
    return image.src;
  } catch {
    return null;
  }
}

// SVG elements

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
}

function createPolygon(status, points) {
  const polygon = document.createElementNS(SVG_NAMESPACE, "polygon");
  setAttributes(polygon, { class: status, points });
  return polygon;
}

function createOutlinePolygons({ status, polygons }) {
  return polygons.map((coordinates) => createPolygon(status, coordinates));
}

function createMarker({ status, centre, radius }) {
  const [centreX, centreY] = centre;
  const markerRadiusMm = Math.min(radius, MAX_MARKED_RADIUS_MM) + MARKER_MARGIN_MM;
  const points = MARKERS_BY_STATUS[status].map(([x, y]) => [
    centreX + x * markerRadiusMm,
    centreY + y * markerRadiusMm,
  ]);
  return createPolygon(status, points);
}

// Geometry

function toEyePoint(svg, event) {
  const screenPoint = new DOMPoint(event.clientX, event.clientY);
  return screenPoint.matrixTransform(svg.getScreenCTM().inverse());
}

function measureScreenDistance(firstEvent, secondEvent) {
  const dx = firstEvent.clientX - secondEvent.clientX;
  const dy = firstEvent.clientY - secondEvent.clientY;
  return Math.hypot(dx, dy);
}

/** Return whether `outline` contains `point`, and the distance to its nearest vertex. */
function hitTestOutline(outline, point) {
  const polygonHits = outline.polygons.map((coordinates) => hitTestPolygon(coordinates, point));
  return {
    outline,
    isInside: polygonHits.some((hit) => hit.isInside),
    distanceMm: Math.min(...polygonHits.map((hit) => hit.distanceMm)),
  };
}

/** Hit-test a polygon with `coordinates` [x0, y0, x1, y1, ...], by ray casting. */
function hitTestPolygon(coordinates, { x, y }) {
  let isInside = false;
  let distanceMm = Infinity;
  let previousX = coordinates.at(-2);
  let previousY = coordinates.at(-1);
  for (let index = 0; index < coordinates.length; index += 2) {
    const vertexX = coordinates[index];
    const vertexY = coordinates[index + 1];
    const isVertexBelow = vertexY > y;
    const isPreviousBelow = previousY > y;
    if (isVertexBelow !== isPreviousBelow) {
      const crossingX = vertexX + ((y - vertexY) * (previousX - vertexX)) / (previousY - vertexY);
      if (x < crossingX) {
        isInside = !isInside;
      }
    }
    distanceMm = Math.min(distanceMm, Math.hypot(vertexX - x, vertexY - y));
    previousX = vertexX;
    previousY = vertexY;
  }
  return { isInside, distanceMm };
}

/** Sort the outlines that contain the point first, by radius, and then the others, by distance. */
function compareHits(first, second) {
  if (first.isInside !== second.isInside) {
    return first.isInside ? -1 : 1;
  }
  if (first.isInside) {
    return first.outline.radius - second.outline.radius;
  }
  return first.distanceMm - second.distanceMm;
}
