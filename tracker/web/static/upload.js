// The dialogs that upload photographs and amend a stored photograph. In both, the user must select
// the patient explicitly.

import {
  clearMessages,
  createElement,
  isActionPending,
  openDialog,
  pageData,
  sendRequest,
  showError,
  showMessages,
  submitAction,
  submitJsonAction,
} from "./forms.js";

const BYTES_PER_MB = 1e6;
const MAX_UPLOAD_MB = 200;
const SEARCH_DEBOUNCE_MS = 200;

const uploadDialog = document.getElementById("upload");
const amendDialog = document.getElementById("amend");
const fileInput = document.getElementById("files");
let pendingFiles = [];

// Patient selection

/** List the patients that match the search text. Only an exact id is preselected. */
async function showPatientCandidates(form) {
  const searchText = form.search.value.trim();
  if (!searchText) {
    return;
  }
  const response = await sendRequest(`/matches?${new URLSearchParams({ patient: searchText })}`);
  if (searchText !== form.search.value.trim()) {
    return; // A newer search has superseded this one.
  }
  form.querySelector("[role=alert]").textContent = response.messages?.join(" ") ?? "";
  if (response.messages) {
    return;
  }
  const options = response.candidates.map(([patientId, demographics], index) => {
    const label = [createElement("b", {}, patientId), " ", demographics];
    return createPatientOption(patientId, label, { checked: response.exists && index === 0 });
  });
  if (!response.exists) {
    const label = ["Create a new patient: ", createElement("b", {}, searchText)];
    options.push(createPatientOption(searchText, label, { className: "new" }));
  }
  form.querySelector(".matches").replaceChildren(...options);
}

function createPatientOption(patientId, labelNodes, inputProperties) {
  const input = createElement("input", {
    type: "radio",
    name: "choice",
    value: patientId,
    required: true,
    ...inputProperties,
  });
  return createElement("label", {}, input, " ", ...labelNodes);
}

/** Bind a dialog's patient search. `onSubmit` receives the form, the id and whether it is new. */
function bindPatientSelector(dialog, onSubmit) {
  const form = dialog.querySelector("form");
  let debounceTimer = null;
  form.search.oninput = () => {
    form.querySelector(".matches").replaceChildren();
    clearTimeout(debounceTimer);
    debounceTimer = setTimeout(() => showPatientCandidates(form), SEARCH_DEBOUNCE_MS);
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    const selectedOption = form.querySelector("[name=choice]:checked");
    if (selectedOption) {
      const isNewPatient = selectedOption.className === "new";
      onSubmit(form, selectedOption.value, isNewPatient);
    }
  };
}

// Shared by both dialogs

/** Reset a dialog's form, search for its default patient, and open the dialog. */
function openPhotoDialog(dialog) {
  const form = dialog.querySelector("form");
  form.reset();
  form.search.oninput();
  openDialog(dialog);
}

function setInitialValue(field, value) {
  field.value = value;
  field.dataset.initialValue = value;
}

/** Return a field's value, or "" if it is unedited, so that it is not stored as user input. */
function getEditedValue(field) {
  return field.value === field.dataset.initialValue ? "" : field.value;
}

// Upload dialog

function createFilesFormData(files) {
  const formData = new FormData();
  for (const file of files) {
    formData.append("files", file);
  }
  return formData;
}

/** Request previews of `files`, and show them in the upload dialog. */
async function showUploadPreviews(files) {
  if (files.length === 0 || isActionPending()) {
    return;
  }
  const totalBytes = files.reduce((sum, file) => sum + file.size, 0);
  if (totalBytes > MAX_UPLOAD_MB * BYTES_PER_MB) {
    const totalMb = Math.ceil(totalBytes / BYTES_PER_MB);
    showError(
      `Nothing was stored: the upload is ${totalMb} MB; the limit is ${MAX_UPLOAD_MB} MB. ` +
        "Upload fewer or smaller files at once.",
    );
    return;
  }
  pendingFiles = files;
  uploadDialog.close();
  showMessages({ messages: ["Reading the photographs…"], tone: "working" });
  const response = await sendRequest("/upload/preview", createFilesFormData(files));
  if (pendingFiles !== files) {
    return; // A newer selection has superseded this one.
  }
  if (response.messages) {
    showMessages(response);
    return;
  }
  clearMessages();
  openPhotoDialog(uploadDialog);
  uploadDialog.querySelector(".progress").textContent = "";
  const cards = response.map((preview, index) => createPreviewCard(files[index], preview));
  uploadDialog.querySelector(".photos").replaceChildren(...cards);
}

function createPreviewCard(file, preview) {
  const card = document.querySelector("#preview-card").content.cloneNode(true);
  card.querySelector("img").src = preview.image_url;
  card.querySelector("b").textContent = file.name;
  setInitialValue(card.querySelector("[name=date]"), preview.date ?? "");

  const eyeSelect = card.querySelector("[name=eye]");
  setInitialValue(eyeSelect, preview.eye ?? "");
  const unknownEyeOption = eyeSelect.options[0];
  unknownEyeOption.hidden = Boolean(preview.eye);

  const cautions = [...preview.remarks];
  if (!preview.date) {
    cautions.unshift("The file has no date. Enter the date on which it was taken.");
  }
  card.querySelector(".caution").textContent = cautions.join(" ");
  return card;
}

async function submitUpload(form, patientId, isNewPatient) {
  const formData = createFilesFormData(pendingFiles);
  formData.set("patient", patientId);
  formData.set("is_new", isNewPatient);
  for (const field of form.querySelectorAll("[name=date]")) {
    formData.append("dates", getEditedValue(field));
  }
  for (const field of form.querySelectorAll("[name=eye]")) {
    formData.append("eyes", getEditedValue(field));
  }
  const progressLabel = form.querySelector(".progress");
  await submitAction("/upload", formData, (event) => {
    progressLabel.textContent = formatUploadProgress(event);
  });
  progressLabel.textContent = "";
}

function formatUploadProgress({ loaded, total }) {
  if (loaded >= total) {
    return "Analysing…";
  }
  const percent = Math.round((100 * loaded) / total);
  return `Uploading… ${percent}%`;
}

function bindFileSources() {
  fileInput.onchange = () => {
    showUploadPreviews([...fileInput.files]);
    fileInput.value = "";
  };
  document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("drag-over");
  };
  document.ondragleave = () => document.body.classList.remove("drag-over");
  document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.remove("drag-over");
    showUploadPreviews([...event.dataTransfer.files]);
  };
}

// Amend dialog

/** Open the amend dialog for the photograph whose Change `button` was pressed. */
function openAmendDialog(button) {
  openPhotoDialog(amendDialog);
  amendDialog.dataset.photoId = button.dataset.photoId;
  const thumbnail = button.closest(".photo").querySelector("img");
  amendDialog.querySelector("img").src = thumbnail.src;
  const form = amendDialog.querySelector("form");
  setInitialValue(form.date, button.dataset.date);
  setInitialValue(form.eye, button.dataset.eye);
}

function submitAmendment(form, patientId, isNewPatient) {
  submitJsonAction("/photo/amend", {
    number: amendDialog.dataset.photoId,
    to: patientId === pageData.patient ? "" : patientId,
    is_new: isNewPatient,
    date: getEditedValue(form.date),
    eye: getEditedValue(form.eye),
  });
}

bindPatientSelector(uploadDialog, submitUpload);
bindFileSources();
if (pageData.patient) {
  bindPatientSelector(amendDialog, submitAmendment);
  for (const button of document.querySelectorAll(".change")) {
    button.onclick = () => openAmendDialog(button);
  }
}
