// A form with data-ids="FIELD" edits a list of user ids. It saves exactly the change that its preview
// showed, so it never undoes what someone else has saved since.

for (const form of document.querySelectorAll("form[data-ids]")) {
  const SHOWN = 50;
  const field = form.dataset.ids;
  const preview = form.querySelector(".preview");
  const save = form.querySelector("[data-saves]");
  let previewed = null;
  let draft = 0;

  const forget = () => {
    draft++;
    previewed = null;
    preview.hidden = save.disabled = true;
  };

  const show = (answer) => {
    for (const part of preview.querySelectorAll("[data-list]")) {
      const ids = answer[part.dataset.list];
      part.hidden = !ids;
      if (!ids) continue;
      const items = ids.slice(0, SHOWN).map((id) => Object.assign(document.createElement("li"), { textContent: id }));
      part.querySelector("b").textContent = ids.length.toLocaleString("en");
      part.querySelector("ul").replaceChildren(...items);
      part.querySelector("ul").classList.toggle("cut", ids.length > SHOWN);
    }
    const holds = { waits: answer.needs_approval, applies: !answer.needs_approval, unchecked: !answer.never_seen };
    preview.querySelectorAll("[data-when]").forEach((part) => (part.hidden = !holds[part.dataset.when]));
    preview.querySelector("[data-notes]").textContent = answer.notes.join("\n");
    preview.querySelector("[data-total]").textContent = answer.ids.length.toLocaleString("en");
    previewed = answer;
    preview.hidden = save.disabled = false;
    preview.focus();
  };

  form.addEventListener("input", ({ target }) => preview.contains(target) || forget());
  form.addEventListener("reset", forget);

  form.addEventListener("submit", async (event) => {
    const url = event.submitter?.dataset.previews;
    if (!url) return;
    event.preventDefault();
    event.stopPropagation();
    forget();
    report(form, "");
    const asked = draft;
    const body = new FormData(form);
    if (body.has("name")) body.set("group", body.get("name"));
    else body.set("skill", form.dataset.skill);
    for (const name of ["name", "reason"]) body.delete(name);
    form.ariaBusy = "true";
    const { ok, answer } = await callApi(url, "POST", body);
    form.ariaBusy = "false";
    if (asked !== draft) return;
    if (ok) show(answer);
    else report(form, answer.detail);
  });

  form.addEventListener("formdata", ({ formData }) => {
    const boxes = [...form.querySelectorAll("[name=groups][type=checkbox]")];
    const regrouped = boxes.some((box) => box.checked !== box.defaultChecked);
    if (!regrouped) formData.delete("groups");
    if (!previewed) return;
    const mode = formData.get("mode");
    const ids = { add: previewed.added, remove: previewed.removed, replace: previewed.ids }[mode];
    // A whole list is saved only over the one that was seen: the groups as of the page, the ids as previewed.
    if (regrouped) formData.set("revision", form.dataset.revision);
    else if (mode === "replace") formData.set("revision", previewed.revision);
    // JSON is read literally, and a file may be larger than a field. An empty file would be refused.
    formData.delete("column");
    formData.set(field, ids.length ? new File([JSON.stringify(ids)], "ids.json") : "");
  });
}
