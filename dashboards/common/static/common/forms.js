// Submits forms to the REST API, so that pages and programs pass the same checks. These attributes go on the
// form, and the clicked button may override them:
//
//   data-api="URL"            where to send the form
//   data-method="PATCH"       default: POST
//   data-confirm="question"   ask before sending
//   data-then="/next/{id}"    where to go on success, with {names} filled from the response; default: reload
//   data-done="Saved"         the toast after a success, unless the response has its own `detail`
//
// To show the response without leaving the page, put [data-from=NAME] elements in the form. Each gets that
// field of the response, and the form's hidden .answer elements appear. Such a form may also have:
//
//   data-refresh="#id"        also fetches that part of the page again
//   data-reload               ignores the [data-from] elements, and reloads
//
// An error is shown inside the form, which keeps its input. The form gets a "saved" event before the page is left.

function showProblem(form, text) {
  let problem = form.querySelector(":scope > .problem");
  if (!problem) {
    problem = Object.assign(document.createElement("p"), { className: "problem", role: "alert" });
    form.append(problem);
  }
  problem.textContent = text;
}

// Resolves to { ok, answer }, where `answer` is the response's JSON. A network failure also has a `detail`.
window.callApi = async (url, method, body) => {
  // Prefer the cookie, because signing in again from another tab replaces the page's CSRF token.
  const csrfToken = document.cookie.match(/(?:^|; )csrftoken=(\w+)/)?.[1] ?? document.body.dataset.csrf;
  const headers = { "X-CSRFToken": csrfToken };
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
  showProblem(form, "");
  form.ariaBusy = "true";
  // A delete button may be inside an edit form, whose fields the DELETE route would refuse. Send only the button's value.
  const { name, value } = event.submitter ?? {};
  const fields = options.method !== "DELETE" ? new FormData(form, event.submitter) : name ? { [name]: value } : undefined;
  const { ok, answer } = await callApi(options.api, options.method || "POST", fields);
  const outputs = "reload" in options ? [] : form.querySelectorAll("[data-from]");
  if (!ok || outputs.length) {
    form.ariaBusy = "false";
    if (!ok) return showProblem(form, answer.detail);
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
    // The action became a change request, and those are listed at the top of the page.
    if (answer.change_id) scrollTo(0, 0);
    location.reload();
  }
});

if (sessionStorage.getItem("toast")) {
  toast(sessionStorage.getItem("toast"));
  sessionStorage.removeItem("toast");
}
