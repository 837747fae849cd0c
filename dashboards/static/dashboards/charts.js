// Draws every .chart from the Plotly figure in its data-figure. A point whose customdata is a path is a link,
// as is an annotation whose name is one.

const plotlySource = document.currentScript.dataset.plotly;
let plotlyLoaded;

// Plotly is large, so it is fetched only for a page that has a chart, and never delays the rest.
function loadPlotly() {
  plotlyLoaded ??= new Promise((resolve) => {
    document.head.append(Object.assign(document.createElement("script"), { src: plotlySource, onload: resolve }));
  });
  return plotlyLoaded;
}

function followFirstPath(values) {
  const path = values.find((value) => /^\/p\//.test(value));
  if (path) location.href = path;
}

async function drawCharts() {
  for (const chart of document.querySelectorAll(".chart[data-figure]")) {
    const source = chart.dataset.figure;
    if (!source) continue;
    delete chart.dataset.figure;
    const { data, layout } = JSON.parse(source);
    layout.font = { family: getComputedStyle(chart).fontFamily, size: 12, color: "#5b6474" };
    await loadPlotly();
    await Plotly.newPlot(chart, data, layout, { displayModeBar: false, responsive: true });
    chart.on("plotly_click", ({ points }) => followFirstPath(points.map((point) => point.customdata)));
    chart.on("plotly_clickannotation", ({ annotation }) => followFirstPath([annotation.name]));
  }
}

document.addEventListener("htmx:afterSettle", drawCharts);
drawCharts();
