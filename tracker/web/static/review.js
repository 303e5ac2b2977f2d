// The patient page: connects the controls and the keyboard to the viewer and to the server.

import {
  openDialog,
  pageData,
  sendRequest,
  showError,
  showMessages,
  submitJsonAction,
} from "./forms.js";
import { listLesions, Viewer } from "./viewer.js";

const LAYER_CHECKBOX_IDS = ["outlines", "changes", "grid"];
const VALUE_CONTROL_IDS = ["before", "after", "mode", "tool", "radius"];
const STATUS_ORDER = [
  "new",
  "grown",
  "questionable",
  "resolved",
  "shrunk",
  "stable",
  "not_assessable",
  "rejected",
];
const DEFAULT_CURSOR_RADIUS_MM = 0.04;
const SELECTION_MARGIN_MM = 0.18;
const FLICKER_INTERVAL_MS = 500;
const MIN_LESION_ZOOM = 4;
const ZOOM_STEP = 1.4;
const PAN_STEP_FRACTION = 0.04;
const BEFORE_FIRST_LESION = -0.5;

const getElement = (id) => document.getElementById(id);
const { patient, eye } = pageData;
const viewerElement = getElement("viewer");
const viewer = new Viewer(viewerElement, handleViewerClick);

let overlay = null;
let selectedOutline = null;
let flickerTimer = null;
let latestLoadId = 0;
// The index into `listSortedLesions()` from which N and P step. A half-integer lies between two
// lesions.
let navigationIndex = BEFORE_FIRST_LESION;

function buildUrl(path, parameters) {
  return `${path}?${new URLSearchParams({ patient, eye, ...parameters })}`;
}

// Visits and display settings

/** Load the overlay, the images and the chart of the two selected visits. */
async function loadVisits() {
  const beforeSelect = getElement("before");
  const afterSelect = getElement("after");
  const visitIds = { before: beforeSelect.value, after: afterSelect.value };
  const dates = {
    before: beforeSelect.selectedOptions[0].text,
    after: afterSelect.selectedOptions[0].text,
  };
  latestLoadId += 1;
  const loadId = latestLoadId;
  overlay = null;
  selectLesion(null);
  viewer.clearPanes(dates, "loading");
  getElement("sentence").textContent = "";
  getElement("chart").removeAttribute("src");

  const response = await sendRequest(buildUrl("/overlay", visitIds));
  if (loadId !== latestLoadId) {
    return; // A newer selection has superseded this one.
  }
  if (response.messages) {
    viewer.clearPanes(dates, "failed");
    showMessages(response);
    return;
  }
  overlay = response;
  viewer.showVisits(overlay, {
    before: buildUrl("/visit.jpg", { visit: visitIds.before }),
    after: buildUrl("/visit.jpg", { visit: visitIds.after }),
  });
  getElement("sentence").textContent = overlay.sentence;
  getElement("chart").src = buildUrl("/chart.png", visitIds);
}

/** Apply the display mode, the layer checkboxes and the tool to the viewer. */
function applyDisplaySettings() {
  const mode = getElement("mode").value;
  const tool = getElement("tool").value;
  const isRegionTool = tool === "reject_region";

  viewerElement.className = mode;
  for (const id of LAYER_CHECKBOX_IDS) {
    viewerElement.classList.toggle(`show-${id}`, getElement(id).checked);
  }
  viewerElement.dataset.tool = tool;
  viewerElement.style.setProperty("--slider-position", `${getElement("slider").value}%`);
  getElement("slider").hidden = mode !== "slider";
  getElement("region").hidden = !isRegionTool;
  viewer.cursorRadiusMm = isRegionTool ? getElement("radius").value : DEFAULT_CURSOR_RADIUS_MM;
  if (overlay) {
    viewer.updateViewport();
  }

  clearInterval(flickerTimer);
  if (mode === "flicker") {
    const togglePane = () => viewerElement.classList.toggle("show-before");
    flickerTimer = setInterval(togglePane, FLICKER_INTERVAL_MS);
  }
}

function setMode(mode) {
  getElement("mode").value = mode;
  applyDisplaySettings();
}

// Corrections and sign-off

/** Return whether a pane displays its image, and show an error if it does not. */
function checkPaneReady(paneName) {
  const isReady = viewer.isPaneReady(paneName);
  if (!isReady) {
    showError("That visit's photograph is not displayed, so it cannot be corrected or signed off.");
  }
  return isReady;
}

/** Apply the current tool at a point, in mm, of a pane. */
function handleViewerClick(clickedPaneName, { x, y }) {
  // In flicker mode, the clicked pane depends on timing alone.
  const paneName = getElement("mode").value === "flicker" ? "after" : clickedPaneName;
  if (!checkPaneReady(paneName)) {
    return;
  }
  const tool = getElement("tool").value;
  if (tool === "select") {
    selectLesion(viewer.findOutlineAt(paneName, { x, y }));
    return;
  }
  submitJsonAction(`/point/${tool}`, {
    eye,
    visit: getElement(paneName).value,
    x_mm: x,
    y_mm: y,
    radius_mm: getElement("radius").value,
  });
}

function submitVisitAction(action) {
  submitJsonAction(`/visit/${action}`, { eye, visit: getElement("after").value });
}

/** Bind the baseline and sign-off controls, which only a grader's page has. */
function bindGraderControls() {
  const dialog = getElement("signing");
  if (!dialog) {
    return;
  }
  getElement("reset_baseline").onclick = () => {
    if (checkPaneReady("after")) {
      submitVisitAction("reset_baseline");
    }
  };
  getElement("sign_off").onclick = () => {
    if (!checkPaneReady("after")) {
      return;
    }
    const visitOption = getElement("after").selectedOptions[0];
    dialog.querySelector("h2 span").textContent = visitOption.text;
    dialog.querySelector(".metrics").textContent = visitOption.dataset.metrics;
    openDialog(dialog);
  };
  dialog.onsubmit = (event) => {
    event.preventDefault();
    submitVisitAction("sign_off");
  };
}

// Lesion selection

/** Select the lesion of `outline` and show its history, or clear the selection if it is null. */
async function selectLesion(outline) {
  selectedOutline = outline;
  getElement("lesion").hidden = true;
  if (!outline) {
    navigationIndex = BEFORE_FIRST_LESION;
    viewer.setCircle("selection", { x: 0, y: 0 }, 0);
    return;
  }
  navigationIndex = listSortedLesions().findIndex(({ lesion }) => lesion === outline.lesion);
  const [x, y] = outline.centre;
  viewer.setCircle("selection", { x, y }, outline.radius + SELECTION_MARGIN_MM);

  const response = await sendRequest(buildUrl("/lesion", { lesion: outline.lesion }));
  if (selectedOutline !== outline) {
    return; // A newer selection has superseded this one.
  }
  if (response.messages) {
    showMessages(response);
    return;
  }
  showLesionPanel(outline, response);
}

function showLesionPanel(outline, historyRows) {
  const panel = getElement("lesion");
  let title = `Lesion ${outline.lesion}`;
  if (outline.review) {
    title += ": rejected before, and has grown";
  }
  panel.querySelector("b").textContent = title;
  panel.querySelector("[name=number]").value = outline.lesion;

  const stripImage = panel.querySelector("img");
  stripImage.removeAttribute("src"); // Otherwise the previous lesion stays visible while loading.
  stripImage.src = buildUrl("/strip.jpg", { lesion: outline.lesion });

  const tableBody = panel.querySelector("tbody");
  tableBody.replaceChildren();
  for (const cells of historyRows) {
    const row = tableBody.insertRow();
    for (const text of cells) {
      row.insertCell().textContent = text;
    }
  }
  panel.hidden = false;
  panel.parentElement.scrollTop = 0;
}

function listSortedLesions() {
  return listLesions(overlay).sort(compareLesionPriority);
}

/** Sort lesions that need review first, then by `STATUS_ORDER`, then by descending radius. */
function compareLesionPriority(first, second) {
  if (first.review !== second.review) {
    return first.review ? -1 : 1;
  }
  const statusDifference = STATUS_ORDER.indexOf(first.status) - STATUS_ORDER.indexOf(second.status);
  if (statusDifference !== 0) {
    return statusDifference;
  }
  return second.radius - first.radius;
}

/** Centre and select the lesion at `index` in priority order. The index wraps around. */
function navigateToLesion(index) {
  const lesions = listSortedLesions();
  const outline = lesions.at(index % lesions.length);
  if (!outline) {
    return;
  }
  const [x, y] = outline.centre;
  viewer.updateViewport({ x, y, zoom: Math.max(viewer.viewport.zoom, MIN_LESION_ZOOM) });
  selectLesion(outline);
}

// Keyboard

const PAGE_SHORTCUTS = {
  s: () => setMode("side"),
  f: () => setMode("flicker"),
  w: () => setMode("slider"),
  o: () => getElement("outlines").click(),
  c: () => getElement("changes").click(),
  g: () => getElement("grid").click(),
  n: () => navigateToLesion(Math.floor(navigationIndex) + 1),
  p: () => navigateToLesion(Math.ceil(navigationIndex) - 1),
  escape: () => selectLesion(null),
  "+": () => viewer.zoomBy(ZOOM_STEP),
  "=": () => viewer.zoomBy(ZOOM_STEP),
  "-": () => viewer.zoomBy(1 / ZOOM_STEP),
  0: () => viewer.resetViewport(),
};
// These apply only while the viewer has the focus.
const VIEWER_SHORTCUTS = {
  arrowleft: () => viewer.panBy(-PAN_STEP_FRACTION, 0),
  arrowright: () => viewer.panBy(PAN_STEP_FRACTION, 0),
  arrowup: () => viewer.panBy(0, -PAN_STEP_FRACTION),
  arrowdown: () => viewer.panBy(0, PAN_STEP_FRACTION),
  enter: () => handleViewerClick("after", viewer.viewport),
};

function handleKeyDown(event) {
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (!overlay || hasModifier || document.querySelector("dialog[open]")) {
    return;
  }
  const isTextEntry = event.target.matches("select, input:not([type=checkbox], [type=range])");
  if (isTextEntry) {
    return;
  }
  const key = event.key.toLowerCase();
  let runShortcut = PAGE_SHORTCUTS[key];
  if (!runShortcut && event.target === viewerElement) {
    runShortcut = VIEWER_SHORTCUTS[key];
  }
  if (runShortcut) {
    event.preventDefault();
    runShortcut();
  }
}

// View state. A correction reloads the page, so the controls, viewport and selection are saved.

function serializeVisitIds() {
  const options = [...getElement("after").options];
  return options.map((option) => option.value).join();
}

function saveViewState() {
  const controls = {};
  for (const id of VALUE_CONTROL_IDS) {
    controls[id] = getElement(id).value;
  }
  for (const id of LAYER_CHECKBOX_IDS) {
    controls[id] = getElement(id).checked;
  }
  sessionStorage.viewState = JSON.stringify({
    patient,
    eye,
    visitIds: serializeVisitIds(),
    controls,
    viewport: viewer.viewport,
    lesionId: selectedOutline?.lesion,
    navigationIndex,
  });
}

/** Return the saved state if this is a reload with the same patient, eye and visits, else null. */
function loadViewState() {
  const state = JSON.parse(sessionStorage.viewState ?? "null");
  const [navigation] = performance.getEntriesByType("navigation");
  if (!state || navigation.type !== "reload") {
    return null;
  }
  const isSameEye = state.patient === patient && state.eye === eye;
  const hasSameVisits = state.visitIds === serializeVisitIds();
  return isSameEye && hasSameVisits ? state : null;
}

function restoreControls(state) {
  for (const id of VALUE_CONTROL_IDS) {
    getElement(id).value = state.controls[id];
  }
  for (const id of LAYER_CHECKBOX_IDS) {
    getElement(id).checked = state.controls[id];
  }
  viewer.viewport = state.viewport;
}

function restoreSelection(state) {
  const outline = listSortedLesions().find(({ lesion }) => lesion === state.lesionId);
  selectLesion(outline ?? null);
  if (outline?.status === "rejected") {
    // A rejected lesion sorts last, so N and P continue from its previous index.
    navigationIndex = state.navigationIndex - 0.5;
  }
}

// Initialization

document.onkeydown = handleKeyDown;
for (const id of [...LAYER_CHECKBOX_IDS, "mode", "tool", "slider", "radius"]) {
  getElement(id).oninput = applyDisplaySettings;
}
getElement("before").onchange = loadVisits;
getElement("after").onchange = loadVisits;
getElement("close").onclick = () => selectLesion(null);
bindGraderControls();

// With the eye in the URL, a reload stays on this eye even if the other eye has become the worse.
history.replaceState(null, "", buildUrl("/patient"));
const savedState = loadViewState();
if (savedState) {
  restoreControls(savedState);
}
addEventListener("pagehide", saveViewState);
applyDisplaySettings();
await loadVisits();
if (savedState && overlay) {
  restoreSelection(savedState);
}
