// Forms call the REST API, so pages and programs pass the same checks.
//
//   <form data-api="URL" [data-method="PATCH"] [data-confirm="question"] [data-then="/next/{id}"]>
//
// A button may override any of these. On success the page reloads, or goes to data-then, whose {names}
// are filled from the answer; a `detail` in the answer is shown afterwards. If the form has [data-from=NAME]
// elements, they show that part of the answer instead (unless data-reload), and its hidden .answer parts
// appear. A refusal is shown in the form,
// which keeps what was typed. data-done is said after a success whose answer has no `detail`, and
// data-refresh="#id" fetches that part of the page again when an answer is shown in place.
// A form gets the event "saved" before the page is left.
// After a request that waits for approval the page reloads at its top, where such requests are listed.

function report(form, text) {
  let problem = form.querySelector(":scope > .problem");
  if (!problem) {
    problem = Object.assign(document.createElement("p"), { className: "problem", role: "alert" });
    form.append(problem);
  }
  problem.textContent = text;
}

window.callApi = async (url, method, body) => {
  // Signing in again from another tab replaces the token that this page was given.
  const token = document.cookie.match(/(?:^|; )csrftoken=(\w+)/)?.[1] ?? document.body.dataset.csrf;
  const headers = { "X-CSRFToken": token };
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  try {
    const response = await fetch(url, { method, headers, body });
    return { ok: response.ok, answer: response.status === 204 ? {} : await response.json() };
  } catch {
    return { ok: false, answer: { detail: document.body.dataset.offline } };
  }
};

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const options = { ...form.dataset, ...event.submitter?.dataset };
  if (!options.api) return;
  event.preventDefault();
  if (form.ariaBusy === "true" || (options.confirm && !confirm(options.confirm))) return;
  report(form, "");
  form.ariaBusy = "true";
  // A delete button may stand in a form that edits, whose fields its route would refuse. It sends only its own.
  const { name, value } = event.submitter ?? {};
  const fields = options.method !== "DELETE" ? new FormData(form, event.submitter) : name ? { [name]: value } : undefined;
  const { ok, answer } = await callApi(options.api, options.method || "POST", fields);
  const outputs = "reload" in options ? [] : form.querySelectorAll("[data-from]");
  if (!ok || outputs.length) {
    form.ariaBusy = "false";
    if (!ok) return report(form, answer.detail);
    for (const output of outputs) {
      const value = answer[output.dataset.from];
      output.textContent = Array.isArray(value) ? value.join(", ") || "–" : value;
    }
    form.querySelectorAll(".answer").forEach((part) => (part.hidden = false));
    if (options.refresh) {
      htmx.ajax("GET", location.href, { target: options.refresh, select: options.refresh, swap: "outerHTML" });
    }
    return;
  }
  form.dispatchEvent(new Event("saved"));
  if (answer.detail || options.done) sessionStorage.setItem("toast", answer.detail || options.done);
  if (options.then) {
    location.href = options.then.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(answer[name]));
  } else {
    if (answer.change_id) scrollTo(0, 0);
    location.reload();
  }
});

if (sessionStorage.getItem("toast")) {
  toast(sessionStorage.getItem("toast"));
  sessionStorage.removeItem("toast");
}
