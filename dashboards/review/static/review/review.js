// The review page. A control with data-key="x" has the keyboard shortcut x. Moving to another item fetches the
// page again and replaces its #review element.

const LEASE_RENEWAL_MS = 60_000;
const SCAN_POLL_MS = 1500;
const reviewRoot = () => document.getElementById("review");
const verdictForm = () => document.getElementById("verdict");
const isBusy = () => reviewRoot().ariaBusy === "true";

// Runs one action at a time, so that a key meant for one item never judges the next.
async function exclusively(work) {
  if (isBusy()) return;
  reviewRoot().ariaBusy = "true";
  try {
    await work();
  } catch {
    toast(document.body.dataset.offline);
  } finally {
    reviewRoot().ariaBusy = "false";
  }
}

async function fetchPage(key) {
  const address = new URL(location);
  address.searchParams.set("week", reviewRoot().dataset.week);
  key ? address.searchParams.set("item", key) : address.searchParams.delete("item");
  const response = await fetch(address);
  showSignedOut(new URL(response.url).pathname === "/sign-in");
  const page = await response.text();
  return { address, newRoot: new DOMParser().parseFromString(page, "text/html").getElementById("review") };
}

async function showItem(key) {
  const { address, newRoot } = await fetchPage(key);
  if (!newRoot) return location.assign(address); // signed out, or a failure that the page explains
  newRoot.ariaBusy = "true";
  reviewRoot().replaceWith(newRoot);
  history.replaceState(null, "", address);
  document.getElementById("item")?.focus({ preventScroll: true });
  scrollTo(0, 0);
  scrollLists();
}

function scrollLists() {
  const currentLink = reviewRoot().querySelector(".queue [aria-current]");
  if (currentLink) currentLink.closest("ol").scrollTop = currentLink.offsetTop - 2 * currentLink.offsetHeight;
  const turns = reviewRoot().querySelector(".turns");
  if (turns) turns.scrollTop = turns.scrollHeight;
}

// Reserves (leases) the first free item at or after `start`, so that other reviewers skip it. Returns its key.
async function leaseItem(start) {
  const { leaseUrl, week, groups, agent, server } = reviewRoot().dataset;
  return (await callApi(leaseUrl, "POST", { week, groups, agent, server, start })).answer.item?.key;
}

function renewLease() {
  const { dataset } = reviewRoot();
  if (dataset.leaseUrl && "itemIsFree" in dataset && !document.hidden) return leaseItem(dataset.item);
}

async function openItem(key) {
  await showItem(key);
  await renewLease();
}

// Part of a skill's name is enough, if only one skill matches it.
function pickedSkill(form) {
  const typedName = form.expected_skill.value.trim();
  // Include the router's own choice, so that its exact name is not completed to another skill's longer one.
  const names = [form.dataset.chosen, ...[...form.expected_skill.list.options].map((option) => option.value)];
  const matchingNames = names.filter((name) => name.toLowerCase().includes(typedName.toLowerCase()));
  return typedName && matchingNames.length === 1 ? matchingNames[0] : typedName;
}

async function saveVerdict(form) {
  const kind = form.kind.value;
  const body = { kind, cause: form.cause.value, note: form.note.value };
  if (kind === "wrong_skill") body.expected_skill = pickedSkill(form);
  if (kind === "wrong_skill" || kind === "wrong_params") body.expected_params = form.expected_params.value;
  if (form.dataset.case) {
    body.case_id = form.dataset.case;
  } else {
    const calls = [form, ...reviewRoot().querySelectorAll(".grouped-calls :checked")];
    body.calls = calls.map(({ dataset }) => ({ trace_id: dataset.trace, span_id: dataset.span }));
    body.sample = "sample" in form.dataset;
    body.make_case = form.make_case.checked;
  }
  const { ok, answer } = await callApi(form.dataset.url, "POST", body);
  if (ok) return showItem(await leaseItem(reviewRoot().dataset.item));
  showProblem(form, answer.detail);
  // If someone else judged the item first, show their verdict. Otherwise the only Undo in view is another item's.
  const { item, verdictCount } = reviewRoot().dataset;
  const { newRoot } = await fetchPage(item);
  if (newRoot?.dataset.verdictCount === verdictCount) return;
  await showItem(item);
  toast(answer.detail);
}

async function undoOrMakeCase({ undoUrl, makeCaseUrl, caseUrlPrefix, item }) {
  const { ok, answer } = await callApi(undoUrl || makeCaseUrl, undoUrl ? "DELETE" : "POST");
  if (!ok) return toast(answer.detail);
  if (caseUrlPrefix) return location.assign(caseUrlPrefix + answer.case_id);
  if (undoUrl) return openItem(item);
  await refreshPart("#last-verdict");
}

// Replaces one part of the page, and keeps whatever has been typed into the verdict form.
async function refreshPart(part) {
  const { newRoot } = await fetchPage(reviewRoot().dataset.item);
  if (newRoot) reviewRoot().querySelector(part).replaceWith(newRoot.querySelector(part) ?? "");
}

document.addEventListener("submit", (event) => {
  if (event.target !== verdictForm()) return;
  event.preventDefault();
  exclusively(() => saveVerdict(event.target));
});

document.addEventListener("click", (event) => {
  const control = event.target.closest("#review :is([data-show-item], [data-undo-url], [data-make-case-url], [data-accept])");
  if (!control || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const { dataset } = control;
  if (dataset.accept) {
    const form = verdictForm();
    form.kind.value = dataset.accept;
    form.expected_skill.value = form.expected_skill.defaultValue;
    document.getElementById("item").focus({ preventScroll: true });
  } else {
    exclusively(() => ("showItem" in dataset ? openItem(dataset.showItem) : undoOrMakeCase(dataset)));
  }
});

// Focuses the field that this kind of verdict needs. Otherwise what is typed next would trigger shortcuts.
function focusField(kindRadio) {
  const field = { wrong_skill: kindRadio.form.expected_skill, wrong_params: kindRadio.form.expected_params }[kindRadio.value];
  field?.focus();
  field?.select();
}

// Only for mouse clicks (event.detail > 0). Arrow keys also fire a click on each radio button that they pass.
document.addEventListener("click", (event) => {
  const input = event.target.closest("#verdict label")?.control;
  if (input?.name === "kind" && event.detail) setTimeout(() => focusField(input));
});

function pressShortcut(control) {
  const { form } = control;
  if (control.name === "expected_params" && !form.kind.value.startsWith("wrong_")) {
    // The params field shows only for the two "wrong_" kinds. If no skill was called, only "wrong_skill" exists.
    form.kind.value = form.dataset.chosen ? "wrong_params" : "wrong_skill";
  }
  if ("focus" in control.dataset) return control.focus();
  control.click();
  if ("savesAtOnce" in control.dataset) form.requestSubmit();
  if (control.name === "kind") focusField(control);
}

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (key === "Escape" && reviewRoot().contains(target)) return document.getElementById("item")?.focus();
  if (target.matches("textarea, select, input:not([type=radio], [type=checkbox])")) return;
  if (target.closest(".grouped-calls") && (key === "ArrowDown" || key === "ArrowUp")) {
    event.preventDefault();
    const row = target.closest("label");
    return (key === "ArrowDown" ? row.nextElementSibling : row.previousElementSibling)?.control.focus();
  }
  const shouldSave = key === "Enter" && !target.closest("a, button, summary") && verdictForm();
  const control = [...reviewRoot().querySelectorAll("[data-key]")].find((element) => element.dataset.key === key.toLowerCase());
  if (!shouldSave && !control) return;
  event.preventDefault();
  if (isBusy() || event.repeat) return;
  shouldSave ? verdictForm().requestSubmit() : pressShortcut(control);
});

async function waitForScan() {
  while ("scanning" in reviewRoot().dataset) {
    await new Promise((resolve) => setTimeout(resolve, SCAN_POLL_MS));
    const { newRoot } = await fetchPage(reviewRoot().dataset.item).catch(() => ({}));
    if (!newRoot || "scanning" in newRoot.dataset) continue;
    const hasInput = verdictForm()?.kind.value || verdictForm()?.note.value;
    if (!hasInput) await exclusively(() => openItem(reviewRoot().dataset.item));
  }
}

scrollLists();
waitForScan();
setInterval(renewLease, LEASE_RENEWAL_MS);
// Two people who open the queue together are shown the same item. Whoever does not get its lease moves on.
exclusively(async () => {
  const leasedKey = await renewLease();
  if (leasedKey && leasedKey !== reviewRoot().dataset.item) await showItem(leasedKey);
});
