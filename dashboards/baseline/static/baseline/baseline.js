// The baseline's table: filtering, rating in bulk, and recording the choices. A row with no version is left out.

const byId = (id) => document.getElementById(id);
const LEVELS = ["low", "medium", "high"];
const recordForm = byId("record");
const rows = [...document.querySelectorAll("tr[data-name]")].map((tr) => {
  const [checkbox, version, risk] = ["tick", "version", "risk"].map((name) => tr.querySelector(`[name=${name}]`));
  return { tr, checkbox, version, risk, serverData: tr.dataset }; // what the server knows about the skill
});
const shownRows = () => rows.filter((row) => !row.tr.hidden);
const tickedRows = () => shownRows().filter((row) => row.checkbox.checked);
const targetRows = () => (tickedRows().length ? tickedRows() : shownRows()); // what the bulk buttons act on

function refresh() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const counts = {};
  for (const { tr, version, risk, serverData } of rows) {
    const matches = words.every((word) => serverData.searchText.toLowerCase().includes(word));
    // Keep the row that is being edited visible, or the focus would be lost.
    const isRated = risk.value !== "unrated" && document.activeElement !== risk;
    tr.hidden = !matches || (byId("only-unrated").checked && isRated);
    tr.classList.toggle("left-out", !version.value);
    risk.disabled = !version.value;
    const countName = version.value ? risk.value : "left-out";
    counts[countName] = (counts[countName] ?? 0) + 1;
  }
  for (const count of recordForm.querySelectorAll("[data-count]")) count.textContent = counts[count.dataset.count] ?? 0;
  byId("no-match").hidden = shownRows().length > 0;
  byId("target-count").textContent = targetRows().length;
  byId("shown-rows-label").hidden = byId("tick-all").checked = tickedRows().length > 0;
  byId("ticked-rows-label").hidden = !tickedRows().length;
  byId("tick-all").indeterminate = targetRows().length < shownRows().length;
}

function rate({ checkbox, risk, serverData }, level) {
  if (level === "suggested") {
    if (risk.value === "unrated" && serverData.suggestedRisk) risk.value = serverData.suggestedRisk;
  } else if (LEVELS.indexOf(level) >= LEVELS.indexOf(checkbox.checked ? serverData.risk : risk.value)) {
    // "Rate as low" with nothing ticked must not lower a skill that was just rated high.
    risk.value = level;
  }
}

byId("baseline-skills").addEventListener("input", ({ target }) => {
  if (target.id === "tick-all") shownRows().forEach((row) => (row.checkbox.checked = target.checked));
  refresh();
});

byId("baseline-skills").addEventListener("click", ({ target }) => {
  const { rate: level, include } = target.dataset;
  if (!level && !include) return;
  for (const row of targetRows()) {
    if (level) rate(row, level);
    else row.version.value = include === "yes" ? row.version.value || row.serverData.defaultVersion : "";
  }
  rows.forEach((row) => (row.checkbox.checked = false));
  refresh();
});

recordForm.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (recordForm.ariaBusy === "true") return;
  recordForm.ariaBusy = "true";
  const skills = rows
    .filter((row) => row.version.value)
    .map(({ serverData, version, risk }) => ({ name: serverData.name, version: version.value, risk: risk.value === serverData.risk ? "" : risk.value }));
  const { ok, answer } = await callApi(recordForm.dataset.url, "POST", { skills, reason: recordForm.elements.reason.value });
  if (ok) return location.reload();
  recordForm.ariaBusy = "false";
  recordForm.querySelector(".problem").textContent = answer.detail;
});

refresh();
// Browsers restore form values when the user navigates back to the page.
addEventListener("pageshow", refresh);
