// A skill's rollout page: its dialogs, the typed confirmation, and the rollout form.

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
  target.closest("[data-closes]")?.closest("dialog").close();
});

document.addEventListener("input", ({ target }) => {
  if (!target.dataset.confirms) return;
  target.form.querySelector("button.danger").disabled = target.value.trim() !== target.dataset.confirms;
});

document.addEventListener("DOMContentLoaded", () => {
  const form = document.getElementById("rollout-form");
  if (!form) return;
  const { version, stage, reason } = form.elements;
  const plan = form.querySelector("#plan");
  const stages = [...stage.options].map((option) => option.value);
  const stageOf = (row) => row.querySelector("[name$=stage]");
  const lastRow = () => [...form.querySelectorAll(".step")].at(-1);
  let nextStepNumber = plan.children.length;

  function update() {
    for (const row of form.querySelectorAll(".step")) {
      const percent = row.querySelector(".percent");
      percent.hidden = percent.querySelector("input").disabled = stageOf(row).value !== "percent";
    }
    form.querySelector("[data-adds-step]").disabled = stageOf(lastRow()).value === "full";
    // Skipping a stage needs a reason.
    const reached = version.value === form.dataset.candidate ? Number(form.dataset.stageIndex) : -1;
    reason.required = stage.selectedIndex > reached + 1;
    reason.pattern = reason.required ? ".*\\S.*" : ".*";
    for (const label of form.querySelectorAll("[data-skipping]")) {
      label.hidden = label.dataset.skipping !== String(reason.required);
    }
    // Clear the old forecast, so that it is never shown beside the new values.
    form.querySelector("#forecast").replaceChildren();
    htmx.trigger("#forecast", "formChanged");
  }

  form.addEventListener("input", ({ target }) => {
    if (target === version) {
      // One version's limits must not carry over to another.
      const limits = version.selectedOptions[0].dataset;
      for (const name of ["latency", "cost"]) form.elements[`limits.${name}`].value = limits[name];
    }
    if (target !== reason) update();
  });
  form.addEventListener("click", ({ target }) => {
    if (target.matches("[data-adds-step]")) {
      const next = stages[stages.indexOf(stageOf(lastRow()).value) + 1];
      plan.insertAdjacentHTML("beforeend", form.querySelector("template").innerHTML.replaceAll("[N]", `[${nextStepNumber++}]`));
      stageOf(lastRow()).value = next;
      stageOf(lastRow()).focus();
    } else if (target.matches("[data-drops-step]")) {
      target.closest(".step").remove();
      stage.focus();
    } else return;
    update();
  });
  htmx.process(form);
  update();
});
