// A select[data-picker] shows the [data-choice] element of its section that has its value, and hides the others.
for (const picker of document.querySelectorAll("select[data-picker]")) {
  const show = () => {
    for (const panel of picker.closest("section").querySelectorAll("[data-choice]")) {
      panel.hidden = panel.dataset.choice !== picker.value;
    }
  };
  picker.addEventListener("change", show);
  show();
}
