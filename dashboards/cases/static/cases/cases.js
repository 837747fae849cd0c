// Makes cases of recorded requests: one at a time from the sample, or several that resemble an open case.

const callIdOf = ({ dataset }) => ({ trace_id: dataset.trace, span_id: dataset.span });

async function addSampledCase(form) {
  const input = form.expected_skill;
  if (form.ariaBusy === "true") return;
  form.ariaBusy = "true";
  const body = { ...callIdOf(form), expected_skill: input.value };
  const { ok, answer } = await callApi(form.parentElement.dataset.url, "POST", body);
  form.ariaBusy = "false";
  showProblem(form, ok ? "" : answer.detail);
  if (!ok) return;
  const inputs = [...document.querySelectorAll(".recorded-request input:enabled")];
  inputs[inputs.indexOf(input) + 1]?.select();
  input.disabled = form.querySelector("button").hidden = true;
  const caseLink = form.querySelector("a.button");
  Object.assign(caseLink, { hidden: false, search: `case=${answer.id}` });
}

async function addSimilarCases(form) {
  const calls = [...form.querySelectorAll(":checked")].map(callIdOf);
  const { ok, answer } = await callApi(form.dataset.url, "POST", { calls });
  if (!ok) return showProblem(form, answer.detail);
  sessionStorage.setItem("toast", answer.detail);
  location.reload();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches(".recorded-request, #similar")) return;
  event.preventDefault();
  form.id === "similar" ? addSimilarCases(form) : addSampledCase(form);
});

document.querySelector("[data-tick-all]")?.addEventListener("click", ({ target }) => {
  target.form.querySelectorAll("[type=checkbox]").forEach((box) => (box.checked = true));
});
