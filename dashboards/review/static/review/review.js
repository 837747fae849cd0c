// The review queue. A key presses the control whose data-key it is, and each step replaces #desk.

const RENEW_MS = 60_000;
const POLL_MS = 1500;
const desk = () => document.getElementById("desk");
const verdictForm = () => document.getElementById("verdict");
const busy = () => desk().ariaBusy === "true";

// One step at a time, so that a key meant for one item never judges the next.
async function step(work) {
  if (busy()) return;
  desk().ariaBusy = "true";
  try {
    await work();
  } catch {
    toast(document.body.dataset.offline);
  } finally {
    desk().ariaBusy = "false";
  }
}

async function fetchDesk(key) {
  const address = new URL(location);
  address.searchParams.set("week", desk().dataset.week);
  key ? address.searchParams.set("item", key) : address.searchParams.delete("item");
  const response = await fetch(address);
  signedOut(new URL(response.url).pathname === "/sign-in");
  const page = await response.text();
  return { address, fresh: new DOMParser().parseFromString(page, "text/html").getElementById("desk") };
}

async function show(key) {
  const { address, fresh } = await fetchDesk(key);
  if (!fresh) return location.assign(address); // signed out, or a failure that the page explains
  fresh.ariaBusy = "true";
  desk().replaceWith(fresh);
  history.replaceState(null, "", address);
  document.getElementById("item")?.focus({ preventScroll: true });
  scrollTo(0, 0);
  arrange();
}

function arrange() {
  const current = desk().querySelector(".queue [aria-current]");
  if (current) current.closest("ol").scrollTop = current.offsetTop - 2 * current.offsetHeight;
  const turns = desk().querySelector(".turns");
  if (turns) turns.scrollTop = turns.scrollHeight;
}

// The key of the first item from `start` on that is now this reviewer's.
async function lease(start) {
  const { lease, week, groups } = desk().dataset;
  return (await callApi(lease, "POST", { week, groups, start })).answer.item?.key;
}

function keepLease() {
  const { dataset } = desk();
  if (dataset.lease && "free" in dataset && !document.hidden) return lease(dataset.item);
}

async function open(key) {
  await show(key);
  await keepLease();
}

function pickedSkill(form) {
  const typed = form.expected_skill.value.trim();
  // The chosen skill counts too, so that typing its name is not taken for a longer one.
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
    const calls = [form, ...desk().querySelectorAll(".members :checked")];
    body.calls = calls.map(({ dataset }) => ({ trace_id: dataset.trace, span_id: dataset.span }));
    body.sample = "sample" in form.dataset;
    body.make_case = form.make_case.checked;
  }
  const { ok, answer } = await callApi(form.dataset.url, "POST", body);
  if (ok) return show(await lease(desk().dataset.item));
  report(form, answer.detail);
  // If someone was first, their verdict must be on show: the Undo above the item is for another.
  const { item, judged } = desk().dataset;
  const { fresh } = await fetchDesk(item);
  if (fresh?.dataset.judged === judged) return;
  await show(item);
  toast(answer.detail);
}

async function act({ undo, post, then, item }) {
  const { ok, answer } = await callApi(undo || post, undo ? "DELETE" : "POST");
  if (!ok) return toast(answer.detail);
  if (then) return location.assign(then + answer.case_id);
  if (undo) return open(item);
  await refresh("#last");
}

// Leaves the item alone, with whatever has been typed into its verdict.
async function refresh(part) {
  const { fresh } = await fetchDesk(desk().dataset.item);
  if (fresh) desk().querySelector(part).replaceWith(fresh.querySelector(part) ?? "");
}

document.addEventListener("submit", (event) => {
  if (event.target !== verdictForm()) return;
  event.preventDefault();
  step(() => save(event.target));
});

document.addEventListener("click", (event) => {
  const control = event.target.closest("#desk :is([data-show], [data-undo], [data-post], [data-accept])");
  if (!control || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const { dataset } = control;
  if (dataset.accept) {
    const form = verdictForm();
    form.kind.value = dataset.accept;
    form.expected_skill.value = form.expected_skill.defaultValue;
    document.getElementById("item").focus({ preventScroll: true });
  } else {
    step(() => ("show" in dataset ? open(dataset.show) : act(dataset)));
  }
});

// What is typed next must land in the field that the verdict asks for. Anywhere else it would press keys.
function focusField(kind) {
  const field = { wrong_skill: kind.form.expected_skill, wrong_params: kind.form.expected_params }[kind.value];
  field?.focus();
  field?.select();
}

// Not for the arrow keys, which also click, but only pass through a choice on their way to another.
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
  if (key === "Escape" && desk().contains(target)) return document.getElementById("item")?.focus();
  if (target.matches("textarea, select, input:not([type=radio], [type=checkbox])")) return;
  if (target.closest(".members") && (key === "ArrowDown" || key === "ArrowUp")) {
    event.preventDefault();
    const row = target.closest("label");
    return (key === "ArrowDown" ? row.nextElementSibling : row.previousElementSibling)?.control.focus();
  }
  const saves = key === "Enter" && !target.closest("a, button, summary") && verdictForm();
  const control = [...desk().querySelectorAll("[data-key]")].find((one) => one.dataset.key === key.toLowerCase());
  if (!saves && !control) return;
  event.preventDefault();
  if (busy() || event.repeat) return;
  saves ? verdictForm().requestSubmit() : press(control);
});

async function awaitScan() {
  while ("scanning" in desk().dataset) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    const { fresh } = await fetchDesk(desk().dataset.item).catch(() => ({}));
    if (!fresh || "scanning" in fresh.dataset) continue;
    const started = verdictForm()?.kind.value || verdictForm()?.note.value;
    if (!started) await step(() => open(desk().dataset.item));
  }
}

arrange();
awaitScan();
setInterval(keepLease, RENEW_MS);
// Two people who open the queue together are shown the same item, and only one gets it.
step(async () => {
  const mine = await keepLease();
  if (mine && mine !== desk().dataset.item) await show(mine);
});
