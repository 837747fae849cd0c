// The alert rule form. It shows only the fields that apply. Choosing a metric selects its usual direction, and
// clears the threshold if the unit or the direction changes.

const ruleForm = document.getElementById("rule");
if (ruleForm) {
  const { target, skill, environment, agent, server, metric, direction, threshold } = ruleForm.elements;
  const { include_business: includeBusiness, allow_unseen: allowUnseen } = ruleForm.elements;
  const showField = (field, applies) => (field.disabled = field.closest("label").hidden = !applies);
  const isUnknown = (field) =>
    !field.disabled && field.value.trim() && ![...field.list.options].some(({ value }) => value === field.value.trim());
  const updateFields = () => {
    showField(skill, target.value === "skill");
    showField(includeBusiness, ["success_rate", "failed"].includes(metric.value));
    showField(allowUnseen, [skill, environment, agent, server].filter(Boolean).some(isUnknown));
    threshold.placeholder = metric.selectedOptions[0].dataset.example;
  };
  metric.addEventListener("change", () => {
    const metricDefaults = metric.selectedOptions[0].dataset;
    if (metricDefaults.example !== threshold.placeholder || metricDefaults.direction !== direction.value) threshold.value = "";
    direction.value = metricDefaults.direction;
  });
  ruleForm.addEventListener("change", updateFields);
  updateFields();
}
