// Day one's table: filtering, rating in bulk, and sending what was chosen.

const byId = (id) => document.getElementById(id);
const LEVELS = ["low", "medium", "high"];
const record = byId("record");
const rows = [...document.querySelectorAll("tr[data-name]")].map((tr) => {
  const [tick, version, risk] = ["tick", "version", "risk"].map((name) => tr.querySelector(`[name=${name}]`));
  return { tr, tick, version, risk, given: tr.dataset };
});
const shown = () => rows.filter((row) => !row.tr.hidden);
const ticked = () => shown().filter((row) => row.tick.checked);
const targets = () => (ticked().length ? ticked() : shown());

function refresh() {
  const words = byId("narrow").value.toLowerCase().split(/\s+/);
  const counts = {};
  for (const { tr, version, risk, given } of rows) {
    const matches = words.every((word) => given.words.toLowerCase().includes(word));
    // The row being edited stays, or it would take the focus away with it.
    const rated = risk.value !== "unrated" && document.activeElement !== risk;
    tr.hidden = !matches || (byId("only-unrated").checked && rated);
    tr.classList.toggle("out", !version.value);
    risk.disabled = !version.value;
    const kind = version.value ? risk.value : "out";
    counts[kind] = (counts[kind] ?? 0) + 1;
  }
  for (const count of record.querySelectorAll("[data-count]")) count.textContent = counts[count.dataset.count] ?? 0;
  byId("no-match").hidden = shown().length > 0;
  byId("targets").textContent = targets().length;
  byId("on-shown").hidden = byId("tick-all").checked = ticked().length > 0;
  byId("on-ticked").hidden = !ticked().length;
  byId("tick-all").indeterminate = targets().length < shown().length;
}

function rate({ tick, risk, given }, level) {
  if (level === "suggested") {
    if (risk.value === "unrated" && given.suggested) risk.value = given.suggested;
  } else if (LEVELS.indexOf(level) >= LEVELS.indexOf(tick.checked ? given.risk : risk.value)) {
    // "The rest are low" is not meant for a skill that is rated high already.
    risk.value = level;
  }
}

byId("day-one-skills").addEventListener("input", ({ target }) => {
  if (target.id === "tick-all") shown().forEach((row) => (row.tick.checked = target.checked));
  refresh();
});

byId("day-one-skills").addEventListener("click", ({ target }) => {
  const { rate: level, include } = target.dataset;
  if (!level && !include) return;
  for (const row of targets()) {
    if (level) rate(row, level);
    else row.version.value = include === "yes" ? row.version.value || row.given.live : "";
  }
  rows.forEach((row) => (row.tick.checked = false));
  refresh();
});

record.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (record.ariaBusy === "true") return;
  record.ariaBusy = "true";
  const skills = rows
    .filter((row) => row.version.value)
    .map(({ given, version, risk }) => ({ name: given.name, version: version.value, risk: risk.value === given.risk ? "" : risk.value }));
  const { ok, answer } = await callApi(record.dataset.route, "POST", { skills, reason: record.elements.reason.value });
  if (ok) return location.reload();
  record.ariaBusy = "false";
  record.querySelector(".problem").textContent = answer.detail;
});

refresh();
// Browsers put back what was chosen when a page is returned to.
addEventListener("pageshow", refresh);
