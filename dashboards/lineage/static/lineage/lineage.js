// Pan and zoom for the graph. Without this script the graph is fitted to its frame, and its links still work.
(() => {
  const svg = document.getElementById("graph");
  if (!svg) return;
  const { width, height } = svg.viewBox.baseVal; // of the whole graph, in its own units
  const MIN_READABLE_SCALE = 0.62;
  const scaleToFit = () => Math.min(svg.clientWidth / width, svg.clientHeight / height, 1.15);
  const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
  let x, y, scale; // the graph's point at the centre of the frame, and pixels per graph unit

  const setView = (toX, toY, toScale = scale) => {
    [x, y, scale] = [clamp(toX, 0, width), clamp(toY, 0, height), toScale];
    const [w, h] = [svg.clientWidth / scale, svg.clientHeight / scale];
    svg.setAttribute("viewBox", `${x - w / 2} ${y - h / 2} ${w} ${h}`);
  };
  const offsetFromCentre = (clientX, clientY) => {
    const frame = svg.getBoundingClientRect();
    return [clientX - frame.x - frame.width / 2, clientY - frame.y - frame.height / 2];
  };
  const zoom = (factor, [dx, dy] = [0, 0]) => {
    const newScale = clamp(scale * factor, scaleToFit() / 2, 3);
    setView(x + dx / scale - dx / newScale, y + dy / scale - dy / newScale, newScale);
  };
  const pan = (dx, dy) => setView(x + dx / scale, y + dy / scale);
  // Pan just far enough to bring the element into the frame.
  const reveal = (element) => {
    const box = element.getBoundingClientRect();
    const [dx, dy] = offsetFromCentre(box.x + box.width / 2, box.y + box.height / 2);
    const overflow = (distance, room) => distance - clamp(distance, -Math.max(room, 0), Math.max(room, 0));
    pan(overflow(dx, (svg.clientWidth - box.width) / 2 - 60), overflow(dy, (svg.clientHeight - box.height) / 2 - 40));
  };
  const actions = {
    "+": () => zoom(1.3),
    "=": () => zoom(1.3),
    "-": () => zoom(1 / 1.3),
    0: () => setView(width / 2, height / 2, scaleToFit()),
    ArrowLeft: () => pan(-80, 0),
    ArrowRight: () => pan(80, 0),
    ArrowUp: () => pan(0, -80),
    ArrowDown: () => pan(0, 80),
  };

  // The frame grows with the graph. If the whole graph would still be unreadable, start zoomed in on the selection.
  const scaledHeight = height * clamp(svg.clientWidth / width, MIN_READABLE_SCALE, 1.15);
  svg.style.height = `${clamp(scaledHeight, 320, 760)}px`;
  setView(width / 2, height / 2, Math.max(scaleToFit(), MIN_READABLE_SCALE));
  if (scaleToFit() < MIN_READABLE_SCALE) reveal(svg.querySelector("[aria-current]") ?? svg.querySelector(".node"));
  addEventListener("resize", () => pan(0, 0));

  for (const button of document.querySelectorAll("[data-zoom]")) {
    button.addEventListener("click", actions[button.dataset.zoom]);
  }
  svg.addEventListener("keydown", (event) => {
    if (isTyping(event) || !(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  });
  svg.parentElement.addEventListener("focusin", ({ target }) => {
    if (target.matches("a:focus-visible")) reveal(target);
  });
  // A plain wheel still scrolls the page. Browsers report a pinch as Ctrl + wheel.
  svg.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(-clamp(event.deltaY, -30, 30) / 120), offsetFromCentre(event.clientX, event.clientY));
  }, { passive: false });

  let lastPointer = null;
  svg.addEventListener("dragstart", (event) => event.preventDefault());
  svg.addEventListener("pointerdown", (event) => (lastPointer = event.button === 0 ? event : null));
  svg.addEventListener("pointermove", (event) => {
    if (!lastPointer || !event.buttons) return (lastPointer = null);
    const [dx, dy] = [lastPointer.clientX - event.clientX, lastPointer.clientY - event.clientY];
    if (!svg.hasPointerCapture(event.pointerId) && Math.hypot(dx, dy) < 4) return;
    svg.setPointerCapture(event.pointerId); // capturing also keeps the drag from ending as a click on a link
    lastPointer = event;
    pan(dx, dy);
  });
})();
