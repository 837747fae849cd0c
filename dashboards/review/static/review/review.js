// The review page. A control with data-key="x" has the keyboard shortcut x. Moving to another item fetches the
// page again and replaces its #review element.

const RENEW_MS = 60_000;
const POLL_MS = 1500;
const root = () => document.getElementById("review");
const verdictForm = () => document.getElementById("verdict");
const busy = () => root().ariaBusy === "true";

// Runs one action at a time, so that a key meant for one item never judges the next.
async function exclusively(work) {
  if (busy()) return;
  root().ariaBusy = "true";
  try {
    await work();
  } catch {
    toast(document.body.dataset.offline);
  } finally {
    root().ariaBusy = "false";
  }
}

async function fetchPage(key) {
  const address = new URL(location);
  address.searchParams.set("week", root().dataset.week);
  key ? address.searchParams.set("item", key) : address.searchParams.delete("item");
  const response = await fetch(address);
  showSignedOut(new URL(response.url).pathname === "/sign-in");
  const page = await response.text();
  return { address, fresh: new DOMParser().parseFromString(page, "text/html").getElementById("review") };
}

async function show(key) {
  const { address, fresh } = await fetchPage(key);
  if (!fresh) return location.assign(address); // signed out, or a failure that the page explains
  fresh.ariaBusy = "true";
  root().replaceWith(fresh);
  history.replaceState(null, "", address);
  document.getElementById("item")?.focus({ preventScroll: true });
  scrollTo(0, 0);
  scrollLists();
}

function scrollLists() {
  const current = root().querySelector(".queue [aria-current]");
  if (current) current.closest("ol").scrollTop = current.offsetTop - 2 * current.offsetHeight;
  const turns = root().querySelector(".turns");
  if (turns) turns.scrollTop = turns.scrollHeight;
}

// Reserves the first free item at or after `start`, and returns its key.
async function lease(start) {
  const { lease, week, groups } = root().dataset;
  return (await callApi(lease, "POST", { week, groups, start })).answer.item?.key;
}

function renewLease() {
  const { dataset } = root();
  if (dataset.lease && "free" in dataset && !document.hidden) return lease(dataset.item);
}

async function open(key) {
  await show(key);
  await renewLease();
}

// Part of a skill's name is enough, if only one skill matches it.
function pickedSkill(form) {
  const typed = form.expected_skill.value.trim();
  // Include the router's own choice, so that its exact name is not completed to another skill's longer one.
  const names = [form.dataset.chosen, ...[...form.expected_skill.list.options].map((option) => option.value)];
  const matching = names.filter((name) => name.toLowerCase().includes(typed.toLowerCase()));
  return typed && matching.length === 1 ? matching[0] : typed;
}

async function save(form) {
  const kind = form.kind.value;
  const body = { kind, cause: form.cause.value, note: form.note.value };
  if (kind === "wrong_skill") body.expected_skill = pickedSkill(form);
  if (kind === "wrong_skill" || kind === "wrong_params") body.expected_params = form.expected_params.value;
  if (form.dataset.case) {
    body.case_id = form.dataset.case;
  } else {
    const calls = [form, ...root().querySelectorAll(".grouped-calls :checked")];
    body.calls = calls.map(({ dataset }) => ({ trace_id: dataset.trace, span_id: dataset.span }));
    body.sample = "sample" in form.dataset;
    body.make_case = form.make_case.checked;
  }
  const { ok, answer } = await callApi(form.dataset.url, "POST", body);
  if (ok) return show(await lease(root().dataset.item));
  showProblem(form, answer.detail);
  // If someone else judged the item first, show their verdict. Otherwise the only Undo in view is another item's.
  const { item, judged } = root().dataset;
  const { fresh } = await fetchPage(item);
  if (fresh?.dataset.judged === judged) return;
  await show(item);
  toast(answer.detail);
}

async function undoOrMakeCase({ undo, post, then, item }) {
  const { ok, answer } = await callApi(undo || post, undo ? "DELETE" : "POST");
  if (!ok) return toast(answer.detail);
  if (then) return location.assign(then + answer.case_id);
  if (undo) return open(item);
  await refresh("#last-verdict");
}

// Replaces one part of the page, and keeps whatever has been typed into the verdict form.
async function refresh(part) {
  const { fresh } = await fetchPage(root().dataset.item);
  if (fresh) root().querySelector(part).replaceWith(fresh.querySelector(part) ?? "");
}

document.addEventListener("submit", (event) => {
  if (event.target !== verdictForm()) return;
  event.preventDefault();
  exclusively(() => save(event.target));
});

document.addEventListener("click", (event) => {
  const control = event.target.closest("#review :is([data-show], [data-undo], [data-post], [data-accept])");
  if (!control || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const { dataset } = control;
  if (dataset.accept) {
    const form = verdictForm();
    form.kind.value = dataset.accept;
    form.expected_skill.value = form.expected_skill.defaultValue;
    document.getElementById("item").focus({ preventScroll: true });
  } else {
    exclusively(() => ("show" in dataset ? open(dataset.show) : undoOrMakeCase(dataset)));
  }
});

// Focuses the field that this kind of verdict needs. Otherwise what is typed next would trigger shortcuts.
function focusField(kind) {
  const field = { wrong_skill: kind.form.expected_skill, wrong_params: kind.form.expected_params }[kind.value];
  field?.focus();
  field?.select();
}

// Only for mouse clicks (event.detail > 0). Arrow keys also fire a click on each radio button that they pass.
document.addEventListener("click", (event) => {
  const kind = event.target.closest("#verdict label")?.control;
  if (kind?.name === "kind" && event.detail) setTimeout(() => focusField(kind));
});

function press(control) {
  const { form } = control;
  if (control.name === "expected_params" && !form.kind.value.startsWith("wrong_")) {
    // The field is hidden until a verdict has params. With no call, only another skill can have any.
    form.kind.value = form.dataset.chosen ? "wrong_params" : "wrong_skill";
  }
  if ("focus" in control.dataset) return control.focus();
  control.click();
  if ("saves" in control.dataset) form.requestSubmit();
  if (control.name === "kind") focusField(control);
}

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (key === "Escape" && root().contains(target)) return document.getElementById("item")?.focus();
  if (target.matches("textarea, select, input:not([type=radio], [type=checkbox])")) return;
  if (target.closest(".grouped-calls") && (key === "ArrowDown" || key === "ArrowUp")) {
    event.preventDefault();
    const row = target.closest("label");
    return (key === "ArrowDown" ? row.nextElementSibling : row.previousElementSibling)?.control.focus();
  }
  const saves = key === "Enter" && !target.closest("a, button, summary") && verdictForm();
  const control = [...root().querySelectorAll("[data-key]")].find((element) => element.dataset.key === key.toLowerCase());
  if (!saves && !control) return;
  event.preventDefault();
  if (busy() || event.repeat) return;
  saves ? verdictForm().requestSubmit() : press(control);
});

async function waitForScan() {
  while ("scanning" in root().dataset) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    const { fresh } = await fetchPage(root().dataset.item).catch(() => ({}));
    if (!fresh || "scanning" in fresh.dataset) continue;
    const hasInput = verdictForm()?.kind.value || verdictForm()?.note.value;
    if (!hasInput) await exclusively(() => open(root().dataset.item));
  }
}

scrollLists();
waitForScan();
setInterval(renewLease, RENEW_MS);
// Two people who open the queue together are shown the same item, and only one gets it.
exclusively(async () => {
  const leased = await renewLease();
  if (leased && leased !== root().dataset.item) await show(leased);
});
