// A skill's rollout page: its dialogs, the skill name typed to confirm taking it offline, and the rollout form.

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
  target.closest("[data-closes]")?.closest("dialog").close();
});

document.addEventListener("input", ({ target }) => {
  if (!target.dataset.requiredText) return;
  target.form.querySelector("button.danger").disabled = target.value.trim() !== target.dataset.requiredText;
});

document.addEventListener("DOMContentLoaded", () => {
  const form = document.getElementById("rollout-form");
  if (!form) return;
  const { version, stage, reason } = form.elements;
  const plan = form.querySelector("#plan");
  const stageNames = [...stage.options].map((option) => option.value);
  const stageSelectOf = (row) => row.querySelector("[name$=stage]");
  const lastStepRow = () => [...form.querySelectorAll(".step")].at(-1);
  let nextStepNumber = plan.children.length;

  function updateForm() {
    for (const row of form.querySelectorAll(".step")) {
      const percent = row.querySelector(".percent");
      percent.hidden = percent.querySelector("input").disabled = stageSelectOf(row).value !== "percent";
      const minimums = row.querySelector(".minimums");
      minimums.hidden = row === lastStepRow(); // there is nothing to move on to
      for (const input of minimums.querySelectorAll("input")) input.disabled = minimums.hidden;
    }
    form.querySelector("[data-adds-step]").disabled = stageSelectOf(lastStepRow()).value === "full";
    // Skipping a stage needs a reason.
    const currentStageIndex = version.value === form.dataset.candidate ? Number(form.dataset.stageIndex) : -1; // -1: not started
    reason.required = stage.selectedIndex > currentStageIndex + 1;
    reason.pattern = reason.required ? ".*\\S.*" : ".*";
    for (const label of form.querySelectorAll("[data-when-skipping]")) {
      label.hidden = label.dataset.whenSkipping !== String(reason.required);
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
    if (target !== reason) updateForm();
  });
  form.addEventListener("click", ({ target }) => {
    if (target.matches("[data-adds-step]")) {
      const nextStage = stageNames[stageNames.indexOf(stageSelectOf(lastStepRow()).value) + 1];
      plan.insertAdjacentHTML("beforeend", form.querySelector("template").innerHTML.replaceAll("[N]", `[${nextStepNumber++}]`));
      stageSelectOf(lastStepRow()).value = nextStage;
      stageSelectOf(lastStepRow()).focus();
    } else if (target.matches("[data-drops-step]")) {
      target.closest(".step").remove();
      stage.focus();
    } else return;
    updateForm();
  });
  htmx.process(form);
  updateForm();
});
