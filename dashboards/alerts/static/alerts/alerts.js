// The rule form offers only the fields that apply. Choosing a metric sets the direction in which it is bad
// news, and clears a threshold that would mean something else for it.

const ruleForm = document.getElementById("rule");
if (ruleForm) {
  const { target, skill, environment, metric, direction, threshold } = ruleForm.elements;
  const { include_business: business, allow_unseen: allowUnseen } = ruleForm.elements;
  const offer = (field, applies) => (field.disabled = field.closest("label").hidden = !applies);
  const isUnknown = (field) =>
    !field.disabled && field.value.trim() && ![...field.list.options].some(({ value }) => value === field.value.trim());
  const arrange = () => {
    offer(skill, target.value === "skill");
    offer(business, ["success_rate", "failed"].includes(metric.value));
    offer(allowUnseen, [skill, environment].some(isUnknown));
    threshold.placeholder = metric.selectedOptions[0].dataset.example;
  };
  metric.addEventListener("change", () => {
    const chosen = metric.selectedOptions[0].dataset;
    if (chosen.example !== threshold.placeholder || chosen.direction !== direction.value) threshold.value = "";
    direction.value = chosen.direction;
  });
  ruleForm.addEventListener("change", arrange);
  arrange();
}
