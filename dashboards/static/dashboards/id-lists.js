// A form with data-ids="FIELD" edits a list of user ids. It saves exactly the list that its preview showed.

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
    previewed = answer.ids;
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
    form.ariaBusy = "true";
    const { ok, answer } = await callApi(url, "POST", body);
    form.ariaBusy = "false";
    if (asked !== draft) return;
    if (ok) show(answer);
    else report(form, answer.detail);
  });

  // JSON is read literally, and a file may be larger than a field. An empty file would be refused.
  form.addEventListener("formdata", ({ formData }) => {
    if (!previewed) return;
    formData.delete("column");
    formData.set(field, previewed.length ? new File([JSON.stringify(previewed)], "ids.json") : "");
  });
}
