// The "Try it" box: shows the sample text masked with the form's current settings.

const previewBox = document.getElementById("trial");
if (previewBox) {
  const form = document.getElementById("masking");
  const sample = previewBox.querySelector("textarea");
  let timer;
  let latestRequest = 0;

  const preview = async () => {
    const request = ++latestRequest;
    const body = new FormData(form);
    body.set("text", sample.value);
    const { ok, answer } = sample.value
      ? await callApi(previewBox.dataset.preview, "POST", body)
      : { ok: true, answer: { text: "" } };
    if (request !== latestRequest) return; // a newer request has been sent
    previewBox.querySelector(".problem").textContent = ok ? "" : answer.detail;
    const pieces = ok ? answer.text.split(/(\[[a-z]+#[0-9a-f]{14}\])/) : []; // the odd pieces are masks
    const mark = (textContent) => Object.assign(document.createElement("mark"), { textContent });
    previewBox.querySelector("output").replaceChildren(...pieces.map((piece, index) => (index % 2 ? mark(piece) : piece)));
  };

  for (const source of [form, sample]) {
    source.addEventListener("input", () => {
      clearTimeout(timer);
      timer = setTimeout(preview, 300);
    });
  }
  addEventListener("load", preview);
}
