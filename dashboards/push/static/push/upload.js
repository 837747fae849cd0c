// Pushes definitions from the browser: choosing files previews a dry run, and submitting applies it.

const upload = document.getElementById("upload");
const SKILL_FILE = /(^|\/)skill\.(ya?ml|json|md)$/i;

// The files that `skillops registry push` takes from a folder.
function definitionsIn(files) {
  const hidden = (part) => part.startsWith(".") || part === "node_modules";
  const visible = files.filter((file) => !file.webkitRelativePath.split("/").slice(1).some(hidden));
  const skills = visible.filter((file) => SKILL_FILE.test(file.name));
  const folders = skills.map((file) => file.webkitRelativePath.slice(0, -file.name.length));
  // A JSON file inside a skill's folder is one of its resources, not a tool list.
  const isResource = (file) => folders.some((folder) => file.webkitRelativePath.startsWith(folder));
  return [...skills, ...visible.filter((file) => /\.json$/i.test(file.name) && !isResource(file))];
}

// Sent as base64 bytes, so that the server detects the text encoding.
function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onerror: reject });
    reader.onload = () => {
      const content = reader.result.split(",")[1] ?? "";
      resolve({ path: file.webkitRelativePath || file.name, content, encoding: "base64" });
    };
    reader.readAsDataURL(file);
  });
}

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

if (upload) {
  const preview = document.getElementById("preview");
  const problem = upload.querySelector(".problem");
  const part = (name) => preview.querySelector(`[data-part=${name}]`);
  const badge = (name) => upload.querySelector("template").content.querySelector(`[data-badge=${name}]`).cloneNode(true);
  let previewed = [];
  let latestSelection = 0;

  const show = ({ detail, warnings, results, next_steps }) => {
    const describe = (item) => [item.file, item.field, item.message].filter(Boolean).join(": ");
    const cells = (item) => [item.name, item.version, badge(item.outcome), badge(item.risk), item.file];
    const changed = results.filter((item) => item.outcome !== "unchanged");
    const rows = [...changed, ...results.filter((item) => item.outcome === "unchanged")];
    part("detail").textContent = detail;
    part("warnings").replaceChildren(...warnings.map((item) => element("li", describe(item))));
    part("next_steps").replaceChildren(...next_steps.map((step) => element("li", step)));
    preview.querySelector("tbody").replaceChildren(...rows.map((item) => element("tr", ...cells(item).map((cell) => element("td", cell)))));
    document.getElementById("apply").hidden = !changed.length;
    preview.hidden = false;
  };

  const dryRun = async (chosen) => {
    const refusal = (detail) => ({ ok: false, answer: { detail } });
    if (chosen.reduce((bytes, file) => bytes + file.size, 0) > upload.dataset.maxBytes) return refusal(upload.dataset.tooLarge);
    const files = await Promise.all(chosen.map(encoded)).catch(() => null);
    if (!files) return refusal(upload.dataset.unreadable);
    return { files, ...(await callApi(upload.dataset.route, "POST", { files, dry_run: true })) };
  };

  upload.addEventListener("change", async ({ target }) => {
    if (target.type !== "file" || !target.files.length) return;
    const chosen = target.webkitdirectory ? definitionsIn([...target.files]) : [...target.files];
    const selection = ++latestSelection;
    preview.hidden = true;
    problem.textContent = "";
    upload.ariaBusy = "true";
    const { ok, answer, files } = await dryRun(chosen);
    if (selection !== latestSelection) return; // other files were chosen in the meantime
    upload.ariaBusy = "false";
    // Emptied, so that choosing the same file again after correcting it counts as a change.
    upload.querySelectorAll("[type=file]").forEach((input) => (input.value = ""));
    previewed = files;
    if (ok) show(answer);
    else problem.textContent = answer.detail;
  });

  upload.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (upload.ariaBusy === "true" || preview.hidden) return;
    upload.ariaBusy = "true";
    const body = { files: previewed, reason: upload.elements.reason.value };
    const { ok, answer } = await callApi(upload.dataset.route, "POST", body);
    if (ok) {
      sessionStorage.setItem("toast", answer.detail);
      return location.reload();
    }
    upload.ariaBusy = "false";
    problem.textContent = answer.detail;
  });
}
