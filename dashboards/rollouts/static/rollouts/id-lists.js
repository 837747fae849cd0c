// A form with data-ids="FIELD" edits a list of user ids. It saves exactly the change that its preview
// showed, so it never undoes what someone else has saved since.

for (const form of document.querySelectorAll("form[data-ids]")) {
  const MAX_IDS_SHOWN = 50;
  const fieldName = form.dataset.ids;
  const preview = form.querySelector(".preview");
  const saveButton = form.querySelector("[data-save-button]");
  let lastPreview = null;
  let editCount = 0; // counted so that a preview of older input is ignored

  const discardPreview = () => {
    editCount++;
    lastPreview = null;
    preview.hidden = saveButton.disabled = true;
  };

  const showPreview = (answer) => {
    for (const part of preview.querySelectorAll("[data-list]")) {
      const ids = answer[part.dataset.list];
      part.hidden = !ids;
      if (!ids) continue;
      const items = ids.slice(0, MAX_IDS_SHOWN).map((id) => Object.assign(document.createElement("li"), { textContent: id }));
      part.querySelector("b").textContent = ids.length.toLocaleString("en");
      part.querySelector("ul").replaceChildren(...items);
      part.querySelector("ul").classList.toggle("truncated", ids.length > MAX_IDS_SHOWN);
    }
    const conditions = { needsApproval: answer.needs_approval, immediate: !answer.needs_approval, storageDown: !answer.never_seen };
    preview.querySelectorAll("[data-when]").forEach((part) => (part.hidden = !conditions[part.dataset.when]));
    preview.querySelector("[data-notes]").textContent = answer.notes.join("\n");
    preview.querySelector("[data-total]").textContent = answer.ids.length.toLocaleString("en");
    lastPreview = answer;
    preview.hidden = saveButton.disabled = false;
    preview.focus();
  };

  form.addEventListener("input", ({ target }) => preview.contains(target) || discardPreview());
  form.addEventListener("reset", discardPreview);

  form.addEventListener("submit", async (event) => {
    const url = event.submitter?.dataset.previewUrl;
    if (!url) return;
    event.preventDefault();
    event.stopPropagation();
    discardPreview();
    showProblem(form, "");
    const editCountAtRequest = editCount;
    const body = new FormData(form);
    if (body.has("name")) body.set("group", body.get("name"));
    else body.set("skill", form.dataset.skill);
    for (const name of ["name", "reason"]) body.delete(name);
    form.ariaBusy = "true";
    const { ok, answer } = await callApi(url, "POST", body);
    form.ariaBusy = "false";
    if (editCountAtRequest !== editCount) return;
    if (ok) showPreview(answer);
    else showProblem(form, answer.detail);
  });

  form.addEventListener("formdata", ({ formData }) => {
    const groupBoxes = [...form.querySelectorAll("[name=groups][type=checkbox]")];
    const groupsChanged = groupBoxes.some((box) => box.checked !== box.defaultChecked);
    if (!groupsChanged) formData.delete("groups");
    if (!lastPreview) return;
    const mode = formData.get("mode");
    const ids = { add: lastPreview.added, remove: lastPreview.removed, replace: lastPreview.ids }[mode];
    // Replacing a list must fail if someone else changed it: the groups since the page loaded, the ids since the preview.
    if (groupsChanged) formData.set("revision", form.dataset.revision);
    else if (mode === "replace") formData.set("revision", lastPreview.revision);
    // Send the ids as a JSON file: JSON is read literally, and a file may be larger than a form field.
    // The server refuses an empty file, so an empty list is sent as an empty field.
    formData.delete("column");
    formData.set(fieldName, ids.length ? new File([JSON.stringify(ids)], "ids.json") : "");
  });
}
