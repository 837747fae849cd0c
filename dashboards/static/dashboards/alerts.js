// The rule form offers only the fields that apply, and never carries a threshold over to another unit.

const ruleForm = document.getElementById("rule");
if (ruleForm) {
  const { target, skill, metric, threshold, include_business: business } = ruleForm.elements;
  const offer = (field, applies) => (field.disabled = field.closest("label").hidden = !applies);
  const arrange = () => {
    offer(skill, target.value === "skill");
    offer(business, ["success_rate", "failed"].includes(metric.value));
    const { example } = metric.selectedOptions[0].dataset;
    if (threshold.placeholder && threshold.placeholder !== example) threshold.value = "";
    threshold.placeholder = example;
  };
  ruleForm.addEventListener("change", arrange);
  arrange();
}
