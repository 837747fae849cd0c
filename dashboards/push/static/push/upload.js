// Pushes definitions from the browser: choosing files previews the push, and submitting the form applies it.

const uploadForm = document.getElementById("upload");
const SKILL_FILE = /(^|\/)skill\.(ya?ml|json|md)$/i;

// The files that `skillops registry push` takes from a folder.
function definitionFilesIn(files) {
  const isIgnored = (name) => name.startsWith(".") || name === "node_modules";
  const visibleFiles = files.filter((file) => !file.webkitRelativePath.split("/").slice(1).some(isIgnored));
  const skillFiles = visibleFiles.filter((file) => SKILL_FILE.test(file.name));
  const skillFolders = skillFiles.map((file) => file.webkitRelativePath.slice(0, -file.name.length));
  // A JSON file inside a skill's folder is one of its resources, not a tool list.
  const isResource = (file) => skillFolders.some((folder) => file.webkitRelativePath.startsWith(folder));
  return [...skillFiles, ...visibleFiles.filter((file) => /\.json$/i.test(file.name) && !isResource(file))];
}

// Reads a file as base64 rather than text, so that the server can detect its text encoding.
function encodeFile(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onerror: reject });
    reader.onload = () => {
      const content = reader.result.split(",")[1] ?? "";
      resolve({ path: file.webkitRelativePath || file.name, content, encoding: "base64" });
    };
    reader.readAsDataURL(file);
  });
}

function createElement(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

if (uploadForm) {
  const preview = document.getElementById("preview");
  const problemText = uploadForm.querySelector(".problem");
  const previewPart = (name) => preview.querySelector(`[data-part=${name}]`);
  const badge = (name) => uploadForm.querySelector("template").content.querySelector(`[data-badge=${name}]`).cloneNode(true);
  let previewedFiles = [];
  let latestSelectionNumber = 0;

  const showPreview = ({ detail, warnings, results, next_steps }) => {
    const describeWarning = (item) => [item.file, item.field, item.message].filter(Boolean).join(": ");
    const cellsOf = (item) => [item.name, item.version, badge(item.outcome), badge(item.risk), item.file];
    const changedResults = results.filter((item) => item.outcome !== "unchanged");
    const rows = [...changedResults, ...results.filter((item) => item.outcome === "unchanged")];
    previewPart("detail").textContent = detail;
    previewPart("warnings").replaceChildren(...warnings.map((item) => createElement("li", describeWarning(item))));
    previewPart("next_steps").replaceChildren(...next_steps.map((step) => createElement("li", step)));
    preview.querySelector("tbody").replaceChildren(...rows.map((item) => createElement("tr", ...cellsOf(item).map((cell) => createElement("td", cell)))));
    document.getElementById("apply").hidden = !changedResults.length;
    preview.hidden = false;
  };

  const dryRun = async (chosenFiles) => {
    const refusal = (detail) => ({ ok: false, answer: { detail } });
    if (chosenFiles.reduce((bytes, file) => bytes + file.size, 0) > uploadForm.dataset.maxBytes) return refusal(uploadForm.dataset.tooLarge);
    const files = await Promise.all(chosenFiles.map(encodeFile)).catch(() => null);
    if (!files) return refusal(uploadForm.dataset.unreadable);
    return { files, ...(await callApi(uploadForm.dataset.url, "POST", { files, dry_run: true })) };
  };

  uploadForm.addEventListener("change", async ({ target }) => {
    if (target.type !== "file" || !target.files.length) return;
    const chosenFiles = target.webkitdirectory ? definitionFilesIn([...target.files]) : [...target.files];
    const selectionNumber = ++latestSelectionNumber;
    preview.hidden = true;
    problemText.textContent = "";
    uploadForm.ariaBusy = "true";
    const { ok, answer, files } = await dryRun(chosenFiles);
    if (selectionNumber !== latestSelectionNumber) return; // other files were chosen in the meantime
    uploadForm.ariaBusy = "false";
    // Clear the inputs, so that choosing the same file again after correcting it counts as a change.
    uploadForm.querySelectorAll("[type=file]").forEach((input) => (input.value = ""));
    previewedFiles = files;
    if (ok) showPreview(answer);
    else problemText.textContent = answer.detail;
  });

  uploadForm.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (uploadForm.ariaBusy === "true" || preview.hidden) return;
    uploadForm.ariaBusy = "true";
    const body = { files: previewedFiles, reason: uploadForm.elements.reason.value };
    const { ok, answer } = await callApi(uploadForm.dataset.url, "POST", body);
    if (ok) {
      sessionStorage.setItem("toast", answer.detail);
      return location.reload();
    }
    uploadForm.ariaBusy = "false";
    problemText.textContent = answer.detail;
  });
}
