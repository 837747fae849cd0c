// The baseline's table: filtering, rating in bulk, and sending what was chosen.

const byId = (id) => document.getElementById(id);
const LEVELS = ["low", "medium", "high"];
const recordForm = byId("record");
const rows = [...document.querySelectorAll("tr[data-name]")].map((tr) => {
  const [tick, version, risk] = ["tick", "version", "risk"].map((name) => tr.querySelector(`[name=${name}]`));
  return { tr, tick, version, risk, initial: tr.dataset };
});
const shown = () => rows.filter((row) => !row.tr.hidden);
const ticked = () => shown().filter((row) => row.tick.checked);
const targets = () => (ticked().length ? ticked() : shown());

function refresh() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const counts = {};
  for (const { tr, version, risk, initial } of rows) {
    const matches = words.every((word) => initial.words.toLowerCase().includes(word));
    // Keep the row that is being edited visible, or the focus would be lost.
    const rated = risk.value !== "unrated" && document.activeElement !== risk;
    tr.hidden = !matches || (byId("only-unrated").checked && rated);
    tr.classList.toggle("out", !version.value);
    risk.disabled = !version.value;
    const kind = version.value ? risk.value : "out";
    counts[kind] = (counts[kind] ?? 0) + 1;
  }
  for (const count of recordForm.querySelectorAll("[data-count]")) count.textContent = counts[count.dataset.count] ?? 0;
  byId("no-match").hidden = shown().length > 0;
  byId("targets").textContent = targets().length;
  byId("on-shown").hidden = byId("tick-all").checked = ticked().length > 0;
  byId("on-ticked").hidden = !ticked().length;
  byId("tick-all").indeterminate = targets().length < shown().length;
}

function rate({ tick, risk, initial }, level) {
  if (level === "suggested") {
    if (risk.value === "unrated" && initial.suggested) risk.value = initial.suggested;
  } else if (LEVELS.indexOf(level) >= LEVELS.indexOf(tick.checked ? initial.risk : risk.value)) {
    // "Rate as low" with nothing ticked must not lower a skill that was just rated high.
    risk.value = level;
  }
}

byId("baseline-skills").addEventListener("input", ({ target }) => {
  if (target.id === "tick-all") shown().forEach((row) => (row.tick.checked = target.checked));
  refresh();
});

byId("baseline-skills").addEventListener("click", ({ target }) => {
  const { rate: level, include } = target.dataset;
  if (!level && !include) return;
  for (const row of targets()) {
    if (level) rate(row, level);
    else row.version.value = include === "yes" ? row.version.value || row.initial.live : "";
  }
  rows.forEach((row) => (row.tick.checked = false));
  refresh();
});

recordForm.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (recordForm.ariaBusy === "true") return;
  recordForm.ariaBusy = "true";
  const skills = rows
    .filter((row) => row.version.value)
    .map(({ initial, version, risk }) => ({ name: initial.name, version: version.value, risk: risk.value === initial.risk ? "" : risk.value }));
  const { ok, answer } = await callApi(recordForm.dataset.route, "POST", { skills, reason: recordForm.elements.reason.value });
  if (ok) return location.reload();
  recordForm.ariaBusy = "false";
  recordForm.querySelector(".problem").textContent = answer.detail;
});

refresh();
// Browsers restore form values when the user navigates back to the page.
addEventListener("pageshow", refresh);
