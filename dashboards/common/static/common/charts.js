// Draws every .chart from the Plotly figure in its data-figure attribute. Clicking a point opens the path in
// its customdata, and clicking an annotation opens the path in its name.

const plotlyUrl = document.currentScript.dataset.plotly;
let plotlyLoaded;

// Plotly is large, so load it only on pages that have a chart, without blocking the rest of the page.
function loadPlotly() {
  plotlyLoaded ??= new Promise((resolve) => {
    document.head.append(Object.assign(document.createElement("script"), { src: plotlyUrl, onload: resolve }));
  });
  return plotlyLoaded;
}

function openProjectPage(path) {
  if (/^\/p\//.test(path)) location.href = path;
}

// When a chart has one tooltip for all its series, Plotly reports a click as one point from each series.
// Pick the point whose line, or segment of a stacked bar, is nearest to the pointer.
function clickedPoint(chart, points, event) {
  if (points.length === 1) return points[0];
  const plot = chart.querySelector(".nsewdrag").getBoundingClientRect(); // Plotly's plot area
  const [bottom, top] = chart.layout.yaxis.range;
  const clickedValue = bottom + ((plot.bottom - event.clientY) / plot.height) * (top - bottom);
  let nearest, nearestDistance = Infinity, stackHeight = 0;
  for (const point of [...points].sort((a, b) => a.curveNumber - b.curveNumber)) {
    const isBar = point.data.type === "bar";
    if (isBar && !point.y) continue;
    const [from, to] = isBar ? [stackHeight, (stackHeight += point.y)] : [point.y, point.y];
    const distance = Math.max(from - clickedValue, clickedValue - to, 0);
    // Of two lines that coincide, the later one is drawn on top.
    if (distance <= nearestDistance) [nearest, nearestDistance] = [point, distance];
  }
  return nearest;
}

async function drawCharts() {
  for (const chart of document.querySelectorAll(".chart[data-figure]")) {
    const figureJson = chart.dataset.figure;
    if (!figureJson) continue;
    delete chart.dataset.figure;
    const { data, layout } = JSON.parse(figureJson);
    layout.font = { family: getComputedStyle(chart).fontFamily, size: 12, color: "#5b6474" };
    await loadPlotly();
    await Plotly.newPlot(chart, data, layout, { displayModeBar: false, responsive: true });
    chart.on("plotly_click", ({ points, event }) => openProjectPage(clickedPoint(chart, points, event)?.customdata));
    chart.on("plotly_clickannotation", ({ annotation }) => openProjectPage(annotation.name));
  }
}

document.addEventListener("htmx:afterSettle", drawCharts);
drawCharts();
