// Shows the sample as the settings in the form would store it.

const trial = document.getElementById("trial");
if (trial) {
  const form = document.getElementById("masking");
  const sample = trial.querySelector("textarea");
  let timer;
  let latest = 0;

  const show = async () => {
    const asked = ++latest;
    const body = new FormData(form);
    body.set("text", sample.value);
    const { ok, answer } = sample.value
      ? await callApi(trial.dataset.preview, "POST", body)
      : { ok: true, answer: { text: "" } };
    if (asked !== latest) return;
    trial.querySelector(".problem").textContent = ok ? "" : answer.detail;
    const pieces = ok ? answer.text.split(/(\[[a-z]+#[0-9a-f]{14}\])/) : [];
    const mark = (textContent) => Object.assign(document.createElement("mark"), { textContent });
    trial.querySelector("output").replaceChildren(...pieces.map((piece, at) => (at % 2 ? mark(piece) : piece)));
  };

  for (const source of [form, sample]) {
    source.addEventListener("input", () => {
      clearTimeout(timer);
      timer = setTimeout(show, 300);
    });
  }
  addEventListener("load", show);
}
