// The draft of a description. Its diff and warnings update as the user types, and any edit hides the last eval.

const DEBOUNCE_MS = 400;
const draft = document.getElementById("draft");
const evaluated = document.getElementById("evaluated");
const DIFF_TAGS = { same: "span", added: "ins", removed: "del" };
const element = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });

// Posts the draft. Returns nothing if it was refused, or if the text has changed in the meantime.
async function postDraft(url) {
  const text = draft.description.value;
  const body = new FormData(draft);
  body.delete("reason"); // only submitting takes one
  const { ok, answer } = await callApi(url, "POST", body);
  if (text !== draft.description.value) return;
  showProblem(draft, ok ? "" : answer.detail);
  return ok ? answer : undefined;
}

async function preview() {
  const answer = await postDraft(draft.dataset.url);
  if (!answer) return;
  const notes = document.getElementById("notes");
  notes.replaceChildren(...answer.notes.map((note) => element("p", note)));
  notes.hidden = !answer.notes.length;
  draft.querySelector(".prose").replaceChildren(...answer.pieces.map(({ kind, text }) => element(DIFF_TAGS[kind], text)));
  document.getElementById("change").hidden = !answer.patch;
  document.getElementById("download").disabled = !answer.patch;
  return answer;
}

async function evaluate() {
  const run = await postDraft(document.getElementById("evaluate").dataset.url);
  if (!run) return;
  evaluated.hidden = false;
  await htmx.ajax("GET", `${draft.dataset.summary}/${run.id}?part=summary`, "#result");
}

// An edit stays in this browser until it is submitted or discarded, so leaving the page does not lose it.
const EDIT_KEY = `draft ${draft.dataset.user} ${location.pathname}`;
const restored = document.getElementById("restored");

function restoreEdit() {
  const edit = JSON.parse(localStorage.getItem(EDIT_KEY));
  if (!edit) return;
  draft.description.value = edit.text;
  restored.hidden = false;
  restored.querySelector("strong").hidden = edit.base === draft.base.value;
}

function storeEdit() {
  const { value, defaultValue } = draft.description;
  if (value === defaultValue) localStorage.removeItem(EDIT_KEY);
  else localStorage.setItem(EDIT_KEY, JSON.stringify({ text: value, base: draft.base.value }));
}

draft.addEventListener("saved", () => localStorage.removeItem(EDIT_KEY));
restored.querySelector("button").addEventListener("click", () => {
  draft.description.value = draft.description.defaultValue;
  draft.description.dispatchEvent(new Event("input"));
  restored.hidden = true;
});

let typingTimer;
draft.description.addEventListener("input", () => {
  storeEdit();
  if (evaluated) evaluated.hidden = true;
  clearTimeout(typingTimer);
  if (draft.description.value.trim()) typingTimer = setTimeout(preview, DEBOUNCE_MS);
});
document.getElementById("evaluate")?.addEventListener("click", evaluate);
document.getElementById("download").addEventListener("click", async () => {
  const answer = await preview();
  if (!answer?.patch) return;
  const href = URL.createObjectURL(new Blob([answer.patch], { type: "text/x-diff" }));
  Object.assign(document.createElement("a"), { href, download: `${answer.path.split("/")[0]}.patch` }).click();
});

restoreEdit();
if (draft.description.value.trim()) {
  preview().then((answer) => answer?.patch && "evaluateOnLoad" in draft.dataset && evaluate());
}
