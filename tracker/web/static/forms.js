// Submits actions to the server. After a successful action the page is reloaded, and the server's
// messages, the scroll position and the focus are restored from sessionStorage.

const NO_RESPONSE = {
  messages: ["The server did not respond. Reload the page to check whether the change was saved."],
  tone: "failed",
};
const HEADINGS_BY_TONE = { held: "Held for review.", failed: "Failed." };

const mainElement = document.querySelector("main");
const messageBox = document.querySelector("#messages");
let hasPendingAction = false;

/** The page's `patient`, `eye` and `revision`. They are undefined on the worklist. */
export const pageData = mainElement.dataset;

/** Create an HTML element with the given DOM properties and child nodes or strings. */
export function createElement(tagName, properties, ...children) {
  const element = document.createElement(tagName);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/** Show an `ActionResponse` in the message box. The tone "working" marks a pending request. */
export function showMessages({ messages, tone, link, undo }) {
  const textBlock = createElement("div", { className: "grow" });
  const heading = HEADINGS_BY_TONE[tone];
  if (heading) {
    textBlock.append(createElement("b", {}, heading));
  }
  for (const message of messages) {
    textBlock.append(createElement("p", {}, message));
  }
  messageBox.className = tone;
  messageBox.replaceChildren(textBlock);

  if (link) {
    const [text, url] = link;
    messageBox.append(createElement("a", { href: url }, text));
  }
  if (undo) {
    const [path, number] = undo;
    const submitUndo = () => submitJsonAction(path, { number });
    messageBox.append(createElement("button", { onclick: submitUndo }, "Undo"));
  }
  if (tone !== "working") {
    messageBox.append(createElement("button", { onclick: clearMessages }, "Dismiss"));
  }
}

/** Show one error message in the message box. */
export function showError(message) {
  showMessages({ messages: [message], tone: "failed" });
}

export function clearMessages() {
  messageBox.replaceChildren();
}

/**
 * Send a POST request if there is a `body`, and otherwise a GET request. Resolve to the parsed
 * JSON. An HTTP error or a lost connection resolves to an `ActionResponse` with the tone "failed".
 */
export function sendRequest(url, body = null, onUploadProgress = null) {
  const request = new XMLHttpRequest();
  request.open(body ? "POST" : "GET", url);
  request.setRequestHeader("X-Grader", encodeURIComponent(sessionStorage.grader ?? ""));
  request.responseType = "json";
  request.upload.onprogress = onUploadProgress;
  request.send(body);
  return new Promise((resolve) => {
    request.onloadend = () => resolve(request.response ?? NO_RESPONSE);
  });
}

/**
 * Submit an action, unless another is pending, and reload the page if it succeeds. An error is
 * shown in the open dialog, if there is one.
 */
export async function submitAction(path, body, onUploadProgress) {
  if (hasPendingAction) {
    return;
  }
  const focusId = document.activeElement.id || "viewer";
  const dialogFieldset = document.querySelector("dialog[open] fieldset");
  hasPendingAction = true;
  if (dialogFieldset) {
    dialogFieldset.disabled = true;
  } else {
    showMessages({ messages: ["Working…"], tone: "working" });
  }

  const response = await sendRequest(path, body, onUploadProgress);
  if (response.tone !== "failed") {
    loadResultPage(path, response, focusId);
    return;
  }
  hasPendingAction = false;
  if (dialogFieldset) {
    dialogFieldset.disabled = false;
    dialogFieldset.querySelector("[role=alert]").textContent = response.messages.join(" ");
  } else {
    showMessages(response);
  }
}

/** Submit an action whose JSON body is `values` plus the page's patient and revision. */
export function submitJsonAction(path, values) {
  const payload = { patient: pageData.patient, revision: pageData.revision, ...values };
  const body = new Blob([JSON.stringify(payload)], { type: "application/json" });
  return submitAction(path, body);
}

export function isActionPending() {
  return hasPendingAction;
}

/** Open a modal dialog, and clear its previous error message. */
export function openDialog(dialog) {
  dialog.querySelector("[role=alert]").textContent = "";
  if (!dialog.open) {
    dialog.showModal();
  }
}

/** Save a successful action's response for `restoreActionResult`, and reload or redirect. */
function loadResultPage(actionPath, response, focusId) {
  let patient = pageData.patient;
  if (response.redirect_url) {
    patient = new URL(response.redirect_url, location).searchParams.get("patient");
  }
  const isSamePatient = patient === pageData.patient;
  const scrollTop = isSamePatient ? mainElement.scrollTop : 0;
  sessionStorage.actionResult = JSON.stringify({ response, patient, focusId, scrollTop });
  if (isSamePatient && !actionPath.startsWith("/upload")) {
    location.reload();
  } else {
    location.assign(response.redirect_url);
  }
}

function restoreActionResult() {
  const result = JSON.parse(sessionStorage.actionResult ?? "null");
  sessionStorage.removeItem("actionResult");
  if (!result || result.patient !== pageData.patient) {
    return;
  }
  showMessages(result.response);
  mainElement.scrollTop = result.scrollTop;
  document.getElementById(result.focusId)?.focus({ preventScroll: true });
}

/** Submit each `form.action` as JSON, to the path in its submit button's value. */
function bindActionForms() {
  for (const form of document.querySelectorAll("form.action")) {
    form.onsubmit = (event) => {
      event.preventDefault();
      const path = event.submitter.value;
      if (path.startsWith("/delete") && !confirm("Delete this permanently?")) {
        return;
      }
      submitJsonAction(path, Object.fromEntries(new FormData(form)));
    };
  }
}

function bindDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) {
    dialog.querySelector(".cancel").onclick = () => dialog.close();
    dialog.oncancel = (event) => {
      if (hasPendingAction) {
        event.preventDefault();
      }
    };
  }
}

/** Persist the grader's name for this tab. The input exists only if there are no accounts. */
function bindGraderInput() {
  const input = document.querySelector("#grader");
  if (!input) {
    return;
  }
  input.value = sessionStorage.grader ?? input.value;
  input.oninput = () => {
    sessionStorage.grader = input.value;
  };
}

bindActionForms();
bindDialogs();
bindGraderInput();
addEventListener("pageshow", (event) => {
  // A page from the back/forward cache may be stale.
  if (event.persisted) {
    location.reload();
  }
});
restoreActionResult();
