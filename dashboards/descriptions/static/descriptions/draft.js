// The draft of a description. Its diff and warnings update as the user types, and any edit hides the last eval.

const DEBOUNCE_MS = 400;
const draftForm = document.getElementById("draft");
const evalSection = document.getElementById("eval-section");
const DIFF_TAGS = { same: "span", added: "ins", removed: "del" };
const createElement = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });

// Posts the draft. Returns nothing if it was refused, or if the text has changed in the meantime.
async function postDraft(url) {
  const text = draftForm.description.value;
  const body = new FormData(draftForm);
  body.delete("reason"); // only the submit route accepts a reason
  const { ok, answer } = await callApi(url, "POST", body);
  if (text !== draftForm.description.value) return;
  showProblem(draftForm, ok ? "" : answer.detail);
  return ok ? answer : undefined;
}

async function preview() {
  const answer = await postDraft(draftForm.dataset.previewUrl);
  if (!answer) return;
  const notes = document.getElementById("notes");
  notes.replaceChildren(...answer.notes.map((note) => createElement("p", note)));
  notes.hidden = !answer.notes.length;
  draftForm.querySelector(".prose").replaceChildren(...answer.pieces.map(({ kind, text }) => createElement(DIFF_TAGS[kind], text)));
  document.getElementById("change").hidden = !answer.patch;
  document.getElementById("download").disabled = !answer.patch;
  return answer;
}

async function evaluate() {
  const run = await postDraft(document.getElementById("evaluate").dataset.url);
  if (!run) return;
  evalSection.hidden = false;
  await htmx.ajax("GET", `${draftForm.dataset.evalsUrl}/${run.id}?part=summary`, "#result");
}

// An edit stays in this browser until it is submitted or discarded, so leaving the page does not lose it.
const STORAGE_KEY = `draft ${draftForm.dataset.user} ${location.pathname}`;
const restoredNotice = document.getElementById("restored");

function restoreEdit() {
  const edit = JSON.parse(localStorage.getItem(STORAGE_KEY)); // { text, base: the version edited }
  if (!edit) return;
  draftForm.description.value = edit.text;
  restoredNotice.hidden = false;
  restoredNotice.querySelector("strong").hidden = edit.base === draftForm.base.value;
}

function storeEdit() {
  const { value, defaultValue } = draftForm.description;
  if (value === defaultValue) localStorage.removeItem(STORAGE_KEY);
  else localStorage.setItem(STORAGE_KEY, JSON.stringify({ text: value, base: draftForm.base.value }));
}

draftForm.addEventListener("saved", () => localStorage.removeItem(STORAGE_KEY));
restoredNotice.querySelector("button").addEventListener("click", () => {
  draftForm.description.value = draftForm.description.defaultValue;
  draftForm.description.dispatchEvent(new Event("input"));
  restoredNotice.hidden = true;
});

let typingTimer;
draftForm.description.addEventListener("input", () => {
  storeEdit();
  if (evalSection) evalSection.hidden = true;
  clearTimeout(typingTimer);
  if (draftForm.description.value.trim()) typingTimer = setTimeout(preview, DEBOUNCE_MS);
});
document.getElementById("evaluate")?.addEventListener("click", evaluate);
document.getElementById("download").addEventListener("click", async () => {
  const answer = await preview();
  if (!answer?.patch) return;
  const href = URL.createObjectURL(new Blob([answer.patch], { type: "text/x-diff" }));
  Object.assign(document.createElement("a"), { href, download: `${answer.path.split("/")[0]}.patch` }).click();
});

restoreEdit();
if (draftForm.description.value.trim()) {
  preview().then((answer) => answer?.patch && "evaluateOnLoad" in draftForm.dataset && evaluate());
}
