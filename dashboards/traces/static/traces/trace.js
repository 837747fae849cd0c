// Keyboard navigation, collapsing and live search for the waterfall. Without this file, every row still works
// as a link and the search as a form.

(() => {
  const traceBody = document.querySelector("[data-trace]");
  const list = document.getElementById("rows");
  const panel = document.getElementById("panel");
  const search = document.querySelector("#span-search [name=q]");
  const openSections = new Set(); // the panel's sections that stay open from span to span
  let rows, selected, panelTimer, searchTimer;
  let spanId = list.querySelector("#selected")?.dataset.id; // the span in the panel

  const level = (row) => Number(row.getAttribute("aria-level"));
  const isCollapsed = (row) => row.getAttribute("aria-expanded") === "false";
  const isParent = (row) => row.hasAttribute("aria-expanded");

  function pageUrl(query) {
    const url = new URL(traceBody.dataset.trace, location.href);
    for (const [name, value] of Object.entries(query)) if (value) url.searchParams.set(name, value);
    return url.pathname + url.search;
  }

  function updateUrl() {
    const url = pageUrl({ q: search.value.trim(), span: spanId });
    history.replaceState(null, "", url);
    for (const input of document.querySelectorAll("input[name=next]")) input.value = url;
  }

  // htmx sends one request at a time for each source, and queues only the newest of those that wait.
  function load(target, query) {
    htmx.ajax("GET", pageUrl(query), { source: target, target }).catch(() => {});
  }

  function initRows() {
    rows = [...list.querySelectorAll(".span")];
    selected = list.querySelector("#selected");
    for (const row of rows) row.tabIndex = row === (selected ?? rows[0]) ? 0 : -1;
    traceBody.querySelector("[data-do=failure]").disabled = !list.querySelector("[data-failure]");
    // The list scrolls, not the page, so that the header stays in view.
    if (selected) list.scrollTop = Math.max(0, rows.indexOf(selected) * selected.offsetHeight - list.clientHeight / 2);
  }

  function hideCollapsed() {
    let collapsedLevel = Infinity;
    for (const row of rows) {
      const hidden = level(row) > collapsedLevel;
      if (!hidden) collapsedLevel = isCollapsed(row) ? level(row) : Infinity;
      if (row.hidden !== hidden) row.hidden = hidden;
    }
    // The browser does not lay out a block that is out of view, and takes its height from --rows.
    for (const block of list.querySelectorAll(".spans > div")) {
      block.style.setProperty("--rows", block.querySelectorAll(".span:not([hidden])").length);
    }
  }

  function ancestors(row) {
    const ancestorRows = [];
    for (let index = rows.indexOf(row), childLevel = level(row); index >= 0 && childLevel > 1; index--) {
      if (level(rows[index]) < childLevel) {
        ancestorRows.push(rows[index]);
        childLevel = level(rows[index]);
      }
    }
    return ancestorRows;
  }

  function setExpanded(parents, open) {
    for (const row of parents) row.setAttribute("aria-expanded", open);
    hideCollapsed();
  }

  function loadPanel(id) {
    spanId = id;
    // Debounce, so that holding a key down fetches only the row where it stops.
    clearTimeout(panelTimer);
    panelTimer = setTimeout(() => {
      updateUrl();
      load(panel, { span: id, part: "panel" });
    }, 60);
  }

  function select(row) {
    if (!row) return;
    if (row.hidden) setExpanded(ancestors(row), true);
    const previous = selected ?? rows[0];
    previous.removeAttribute("aria-selected");
    previous.removeAttribute("id");
    previous.tabIndex = -1;
    selected = Object.assign(row, { id: "selected", tabIndex: 0 });
    row.setAttribute("aria-selected", "true");
    row.focus({ preventScroll: true });
    row.scrollIntoView({ block: "nearest" });
    if (row.dataset.id !== spanId) loadPanel(row.dataset.id);
  }

  // The nearest row that `matches`, after the selected row (direction 1) or before it (-1).
  function findRow(direction, matches, wraps) {
    const index = rows.indexOf(selected);
    const [before, after] = [rows.slice(0, Math.max(index, 0)), rows.slice(index + 1)];
    const [ahead, behind] = direction > 0 ? [after, before] : [before.reverse(), after.reverse()];
    return ahead.find(matches) ?? (wraps ? behind.find(matches) : undefined);
  }

  function collapse(parents) {
    setExpanded(parents, false);
    if (selected?.hidden) select(ancestors(selected).find((row) => !row.hidden));
  }

  const isVisible = (row) => !row.hidden;
  const isFailure = (row) => "failure" in row.dataset;
  const actions = {
    down: () => select(findRow(1, isVisible)),
    up: () => select(findRow(-1, isVisible)),
    first: () => select(rows[0]),
    last: () => select(rows.findLast(isVisible)),
    failure: () => select(findRow(1, isFailure, true)),
    previousFailure: () => select(findRow(-1, isFailure, true)),
    collapse: () => collapse(rows.filter(isParent)),
    expand: () => setExpanded(rows.filter(isParent), true),
    search: () => search.select(),
    collapseOrParent() {
      if (!selected) return;
      if (isParent(selected) && !isCollapsed(selected)) collapse([selected]);
      else select(ancestors(selected)[0]);
    },
    expandOrChild() {
      if (!selected || !isParent(selected)) return;
      if (isCollapsed(selected)) setExpanded([selected], true);
      else actions.down();
    },
  };
  const letterActions = { j: "down", k: "up", h: "collapseOrParent", l: "expandOrChild", n: "failure", p: "previousFailure", f: "search" };
  const arrowActions = { ArrowDown: "down", ArrowUp: "up", ArrowLeft: "collapseOrParent", ArrowRight: "expandOrChild", Home: "first", End: "last" };

  document.addEventListener("keydown", (event) => {
    if (event.target === search && event.key === "Escape") return (selected ?? search).focus();
    if (isTyping(event)) return;
    // In the panel, the arrow keys scroll a long value.
    const action = letterActions[event.key] ?? (panel.contains(event.target) ? undefined : arrowActions[event.key]);
    if (!action) return;
    event.preventDefault();
    actions[action]();
  });

  traceBody.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    const target = event.target.closest(".span, [data-span], [data-do]");
    if (!target) return;
    if (target.dataset.do) return actions[target.dataset.do]();
    const row = target.dataset.span ? rows.find((row) => row.dataset.id === target.dataset.span) : target;
    if (!row) return; // the search hides that row, so let the link load the whole trace
    event.preventDefault();
    if (!event.target.matches(".twist") || !isParent(row)) select(row); // .twist is the row's arrow
    else if (isCollapsed(row)) setExpanded([row], true);
    else collapse([row]);
  });

  let shownSearch = search.value.trim(); // the search whose results the rows show
  let jumpToMatch = false;
  const nextMatch = () => select(findRow(1, (row) => row.classList.contains("match"), true) ?? selected);

  function runSearch() {
    clearTimeout(searchTimer);
    updateUrl();
    load(list, { q: search.value.trim(), span: spanId, part: "rows" });
  }

  search.addEventListener("input", () => {
    shownSearch = null;
    clearTimeout(searchTimer);
    searchTimer = setTimeout(runSearch, 250);
  });

  search.form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (shownSearch === search.value.trim()) return nextMatch();
    jumpToMatch = true;
    runSearch();
  });

  traceBody.addEventListener("htmx:beforeSwap", (event) => {
    // The request was redirected to the sign-in page, because the session has ended.
    if (!new URL(event.detail.xhr.responseURL).searchParams.has("part")) {
      event.preventDefault();
      location.reload();
    }
  });

  traceBody.addEventListener("htmx:sendError", () => toast(document.body.dataset.offline));

  list.addEventListener("htmx:afterSwap", (event) => {
    shownSearch = new URL(event.detail.xhr.responseURL).searchParams.get("q") ?? "";
    initRows();
    if (shownSearch !== search.value.trim()) return;
    if (jumpToMatch) nextMatch();
    jumpToMatch = false;
  });

  panel.addEventListener("htmx:beforeSwap", () => {
    for (const section of panel.querySelectorAll("[data-keep]")) {
      openSections[section.open ? "add" : "delete"](section.dataset.keep);
    }
  });

  panel.addEventListener("htmx:afterSwap", () => {
    for (const section of panel.querySelectorAll("[data-keep]")) section.open = openSections.has(section.dataset.keep);
    if (panel.getBoundingClientRect().top < 0) traceBody.scrollIntoView();
  });

  for (const part of traceBody.querySelectorAll(".scripted")) part.hidden = false;
  initRows();
})();
