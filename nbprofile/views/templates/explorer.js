// A result's charts, its layer table, and the details of the selected layer. It needs table.js.
// views/explorer.py makes the content.

const NARROW_PX = 560, PRINT_PX = 680, PRINT_ROWS = 300, OP_COLUMN = 1;

// The page shows the title, where it can wrap. A phone also needs shorter labels, and the legend out of the way.
function fitted(chart, width) {
  const layout = structuredClone(chart.layout);
  layout.title = undefined;
  layout.margin.t -= 20;
  layout.width = width;
  if (chart.kind === "roofline") layout.legend.yanchor = "top";
  if (width <= PRINT_PX && layout.showlegend && chart.kind !== "roofline") {
    layout.legend = {...layout.legend, orientation: "h", x: 0, y: 1, yanchor: "bottom"};
  }
  if (width < NARROW_PX) {
    layout.yaxis.ticktext = layout.yaxis.ticktext?.map(text => {
      const letters = text.match(/&#?\w+;|./gsu) || [];
      return letters.length > 18 ? `…${letters.slice(-17).join("")}` : text;
    });
    if (chart.kind === "graph") layout.xaxis.range = [-0.55, 1.05];
  }
  return layout;
}

function layerDetails(content, details, row) {
  const titles = ["Kernel", "Device", "Precision", "Shapes", "Source layers", "ms"], several = content.runs.length > 1;
  const cell = (tag, text, at) => element(tag, {className: at === titles.length - 1 ? "nbp-number" : ""}, formatted(text));
  const lines = content.runs.flatMap((run, number) => {
    const swatch = element("span", {className: "nbp-swatch"});
    swatch.style.background = run.colour;
    const kernels = details[number][row].length ? details[number][row] : [["absent", ...Array(5)]];
    return kernels.slice(0, 20).map((kernel, at) => element("tr", {},
      ...(several ? [element("td", {}, ...(at ? [] : [swatch, run.label]))] : []),
      ...kernel.map((text, place) => cell("td", text, place))));
  });
  const head = element("tr", {}, ...(several ? [element("th", {}, "Run")] : []), ...titles.map((text, at) => cell("th", text, at)));
  return [
    element("div", {className: "nbp-selected"}, content.table.rows[row][0]),
    element("div", {className: "nbp-scroll"}, element("table", {}, element("thead", {}, head), element("tbody", {}, ...lines))),
  ];
}

// With `stacked`, all charts stand below each other, as on paper. Otherwise they are tabs.
function explore(host, content, Plotly, {stacked = false} = {}) {
  const heading = text => element("div", {className: "nbp-heading", role: "heading", ariaLevel: 2}, text);
  const panel = element("div", {className: "nbp-details", ariaLive: "polite"});
  let details;

  function select(row, below) {
    details ??= JSON.parse(content.details);
    panel.replaceChildren(...layerDetails(content, details, row));
    below.after(panel);
  }

  const pageRows = stacked ? 25 : 12;
  const table = dataTable(content.table, {pageRows, picked: row => select(row, table.element)});
  if (stacked) {
    addEventListener("beforeprint", () => table.fitTo(PRINT_PX, PRINT_ROWS));
    addEventListener("afterprint", () => table.fitTo(0, pageRows));
  }

  const sections = content.charts.map(chart => {
    const place = element("div", {className: "nbp-chart"});
    place.style.height = `${chart.layout.height}px`;
    const section = element("div", {className: "nbp-section"}, heading(chart.title), place);
    let drawnWidth = 0;
    const draw = (width = place.clientWidth) => {
      if (!width || width === drawnWidth) return;
      const first = !drawnWidth, graph = chart.kind === "graph";
      drawnWidth = width;
      // In a long page, the wheel must go on scrolling it.
      const config = {displaylogo: false, scrollZoom: graph && !stacked, modeBarButtons: [["zoomIn2d", "zoomOut2d", "resetScale2d", "toImage"]]};
      Plotly.react(place, chart.data, fitted(chart, width), {...config, displayModeBar: graph || "hover"});
      if (first) place.on("plotly_click", ({points: [{customdata}]}) => {
        if (typeof customdata === "string") table.filter(OP_COLUMN, customdata);
        if (typeof customdata === "number") { table.reveal(customdata); select(customdata, stacked ? section : charts); }
      });
    };
    // The graph takes long to draw, and waits until it is near.
    let due = chart.kind !== "graph";
    new IntersectionObserver(([seen]) => seen.isIntersecting && (due = true) && draw(), {rootMargin: "200px"}).observe(place);
    new ResizeObserver(() => due && requestAnimationFrame(() => draw())).observe(place);
    if (stacked) {
      addEventListener("beforeprint", () => { due = false; draw(PRINT_PX); });
      addEventListener("afterprint", () => { due = true; draw(); });
    }
    return section;
  });

  const tabs = content.charts.map((chart, at) =>
    element("button", {role: "tab", onclick: () => open(at)}, chart.kind[0].toUpperCase() + chart.kind.slice(1)));
  function open(chosen) {
    sections.forEach((section, at) => section.hidden = at !== chosen);
    tabs.forEach((tab, at) => tab.ariaSelected = String(at === chosen));
  }
  const charts = element("div", {}, ...(stacked || tabs.length < 2 ? [] : [element("div", {className: "nbp-tabs", role: "tablist"}, ...tabs)]), ...sections);
  if (!stacked) open(Math.max(0, content.charts.findIndex(chart => chart.kind === content.first)));
  const layers = content.table.rows.length ? [heading("Layers"), table.element] : [];
  if (layers.length) panel.append(element("span", {className: "nbp-quiet"}, "Click a bar or a row to see that layer's kernels."));
  host.replaceChildren(charts, ...(stacked || !layers.length ? [] : [panel]), ...layers);
}
