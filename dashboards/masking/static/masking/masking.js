// The "Try it" box: shows the sample text masked with the form's current settings.

const trial = document.getElementById("trial");
if (trial) {
  const form = document.getElementById("masking");
  const sample = trial.querySelector("textarea");
  let timer;
  let latestRequest = 0;

  const preview = async () => {
    const request = ++latestRequest;
    const body = new FormData(form);
    body.set("text", sample.value);
    const { ok, answer } = sample.value
      ? await callApi(trial.dataset.preview, "POST", body)
      : { ok: true, answer: { text: "" } };
    if (request !== latestRequest) return; // a newer request has been sent
    trial.querySelector(".problem").textContent = ok ? "" : answer.detail;
    const pieces = ok ? answer.text.split(/(\[[a-z]+#[0-9a-f]{14}\])/) : [];
    const mark = (textContent) => Object.assign(document.createElement("mark"), { textContent });
    trial.querySelector("output").replaceChildren(...pieces.map((piece, at) => (at % 2 ? mark(piece) : piece)));
  };

  for (const source of [form, sample]) {
    source.addEventListener("input", () => {
      clearTimeout(timer);
      timer = setTimeout(preview, 300);
    });
  }
  addEventListener("load", preview);
}
