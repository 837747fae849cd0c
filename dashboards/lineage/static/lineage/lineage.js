// Pan and zoom for the graph. Without this script it is fitted to its frame, and its links still work.
(() => {
  const svg = document.getElementById("graph");
  if (!svg) return;
  const { width, height } = svg.viewBox.baseVal;
  const LEGIBLE = 0.62;
  const fitting = () => Math.min(svg.clientWidth / width, svg.clientHeight / height, 1.15);
  const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
  let x, y, scale; // the point at the frame's centre, and pixels a unit

  const show = (toX, toY, toScale = scale) => {
    [x, y, scale] = [clamp(toX, 0, width), clamp(toY, 0, height), toScale];
    const [w, h] = [svg.clientWidth / scale, svg.clientHeight / scale];
    svg.setAttribute("viewBox", `${x - w / 2} ${y - h / 2} ${w} ${h}`);
  };
  const offset = (clientX, clientY) => {
    const frame = svg.getBoundingClientRect();
    return [clientX - frame.x - frame.width / 2, clientY - frame.y - frame.height / 2];
  };
  const zoom = (factor, [dx, dy] = [0, 0]) => {
    const next = clamp(scale * factor, fitting() / 2, 3);
    show(x + dx / scale - dx / next, y + dy / scale - dy / next, next);
  };
  const pan = (dx, dy) => show(x + dx / scale, y + dy / scale);
  const reveal = (element) => {
    const box = element.getBoundingClientRect();
    const [dx, dy] = offset(box.x + box.width / 2, box.y + box.height / 2);
    const beyond = (d, room) => d - clamp(d, -Math.max(room, 0), Math.max(room, 0));
    pan(beyond(dx, (svg.clientWidth - box.width) / 2 - 60), beyond(dy, (svg.clientHeight - box.height) / 2 - 40));
  };
  const actions = {
    "+": () => zoom(1.3),
    "=": () => zoom(1.3),
    "-": () => zoom(1 / 1.3),
    0: () => show(width / 2, height / 2, fitting()),
    ArrowLeft: () => pan(-80, 0),
    ArrowRight: () => pan(80, 0),
    ArrowUp: () => pan(0, -80),
    ArrowDown: () => pan(0, 80),
  };

  // The frame grows with the graph. One that would still be too small to read opens on its selection.
  const tall = height * clamp(svg.clientWidth / width, LEGIBLE, 1.15);
  svg.style.height = `${clamp(tall, 320, 760)}px`;
  show(width / 2, height / 2, Math.max(fitting(), LEGIBLE));
  if (fitting() < LEGIBLE) reveal(svg.querySelector("[aria-current]") ?? svg.querySelector(".node"));
  addEventListener("resize", () => pan(0, 0));

  for (const button of document.querySelectorAll("[data-zoom]")) {
    button.addEventListener("click", actions[button.dataset.zoom]);
  }
  svg.addEventListener("keydown", (event) => {
    if (typing(event) || !(event.key in actions)) return;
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
    zoom(Math.exp(-clamp(event.deltaY, -30, 30) / 120), offset(event.clientX, event.clientY));
  }, { passive: false });

  let last = null;
  svg.addEventListener("dragstart", (event) => event.preventDefault());
  svg.addEventListener("pointerdown", (event) => (last = event.button === 0 ? event : null));
  svg.addEventListener("pointermove", (event) => {
    if (!last || !event.buttons) return (last = null);
    const [dx, dy] = [last.clientX - event.clientX, last.clientY - event.clientY];
    if (!svg.hasPointerCapture(event.pointerId) && Math.hypot(dx, dy) < 4) return;
    svg.setPointerCapture(event.pointerId); // which also keeps the drag from ending as a click on a link
    last = event;
    pan(dx, dy);
  });
})();
