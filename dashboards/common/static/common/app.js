// Behaviour shared by every page: toasts, keyboard shortcuts, menus, copy buttons and clickable rows.

// Whether a key press belongs to a form field or to the browser, and so is not a shortcut of the page.
window.isTyping = (event) =>
  event.target.closest("input, textarea, select") || event.ctrlKey || event.metaKey || event.altKey;

window.toast = (text) => {
  const box = document.getElementById("toast");
  box.textContent = text;
  box.hidden = false;
  clearTimeout(box.timer);
  box.timer = setTimeout(() => (box.hidden = true), 5000);
};

window.showSignedOut = (isSignedOut) => (document.getElementById("signed-out").hidden = !isSignedOut);

// When the session has ended, the server answers an htmx request with a redirect to the sign-in page. If
// something was typed on this page, the redirect would lose the input. So stay, and ask to sign in from another tab.
let hasTypedInput = false;
document.addEventListener("input", (event) => (hasTypedInput ||= event.target.type !== "search"));
document.addEventListener("htmx:beforeOnLoad", (event) => {
  const isSignedOut = Boolean(event.detail.xhr.getResponseHeader("HX-Redirect")?.startsWith("/sign-in"));
  showSignedOut(isSignedOut && hasTypedInput);
  if (isSignedOut && hasTypedInput) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !isTyping(event)) {
    event.preventDefault();
    document.getElementById("lookup")?.focus();
  } else if (event.key === "Escape") {
    document.querySelectorAll("details.menu[open]").forEach((menu) => (menu.open = false));
  }
});

document.addEventListener("click", (event) => {
  for (const menu of document.querySelectorAll("details.menu[open]")) {
    if (!menu.contains(event.target)) menu.open = false;
  }
  const copyButton = event.target.closest("[data-copy]");
  if (copyButton) {
    // Select and copy, because browsers offer the clipboard API only over HTTPS.
    getSelection().selectAllChildren(document.querySelector(copyButton.dataset.copy));
    if (document.execCommand("copy")) toast(document.body.dataset.copied);
  }
  const row = event.target.closest("tr[data-href]");
  if (row && !event.target.closest("a, button, input, label") && getSelection().isCollapsed) {
    location.href = row.dataset.href;
  }
});

document.addEventListener("change", (event) => {
  if (event.target.matches("[data-submit]")) event.target.form.requestSubmit();
});

// Leave empty filters out of the URL, to keep links short enough to share.
document.addEventListener("formdata", (event) => {
  if (event.target.method !== "get" || event.target.dataset.api) return;
  for (const [name, value] of [...event.formData]) {
    if (value === "" && event.formData.getAll(name).length === 1) event.formData.delete(name);
  }
});
