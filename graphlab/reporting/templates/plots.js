// Draws each plot for the width that it has, on a screen and on paper.
const NARROW = 620;
const PAPER = 700; // A4 less its margins, in pixels.
const TITLE = 56; // The room that a figure leaves for its title, which is a caption here.
const LINE = 18;

/** Without room at the sides, the legend goes on top, and each row's label above its bar. */
function narrowed({ data, layout }, width) {
  const entries = layout.showlegend === false ? [] : data.filter((trace) => trace.name && trace.showlegend !== false);
  for (const trace of entries) trace.name = trace.name.replaceAll("<br>", " ");
  if (entries.length) {
    const entry = 50 + 7 * Math.max(...entries.map((trace) => trace.name.length));
    const height = 8 + 20 * Math.ceil(entries.length / Math.max(Math.floor(width / entry), 1));
    layout.legend = { orientation: "h", xref: "container", x: 0, yref: "container", y: 1, yanchor: "top" };
    layout.margin.t += height;
    layout.height += height;
  }
  for (const label of layout.annotations ?? []) {
    if (label.align !== "left") continue;
    Object.assign(label, { text: label.text.split("</b>")[0].concat("</b>"), xref: "paper", x: 0, xanchor: "left", font: { size: 10 } });
  }
  const { ticktext: labels, range, title } = layout.yaxis ?? {};
  if (!labels || title) return;
  const isGrid = data[0].type === "heatmap";
  const bars = ["stack", "overlay"].includes(layout.barmode) || isGrid ? 1 : data.length;
  const pitch = LINE + 16 * bars + 2;
  layout.height = layout.margin.t + pitch * (labels.length + 0.4) + (isGrid ? 8 : 56);
  layout.bargap = 1 - (16 * bars) / pitch;
  for (const trace of data) if (trace.width) trace.width *= 1 - layout.bargap; // A set width ignores the gap.
  layout.yaxis = { ...layout.yaxis, showticklabels: false, range: [range[0], -0.9] };
  layout.annotations = labels.map((text, y) => ({
    text, y, x: 0, xref: "paper", xanchor: "left", yanchor: "bottom", yshift: 8 * bars - 2, showarrow: false, font: { size: 11 },
  }));
  if (isGrid) {
    data[0].ygap = LINE;
    layout.xaxis.ticktext = layout.xaxis.tickvals.map(String);
  }
}

function draw(plot, stored, width) {
  const figure = JSON.parse(stored);
  const { layout } = figure;
  layout.margin = { ...layout.margin, t: (layout.margin?.t ?? layout.template.layout.margin.t) - TITLE };
  layout.height -= TITLE;
  if (width < NARROW) narrowed(figure, width);
  layout.width = width;
  layout.dragmode = false; // A finger on a plot scrolls the page.
  plot.style.height = `${layout.height}px`;
  Plotly.newPlot(plot, figure.data, layout, { ...figure.config, responsive: false, displayModeBar: false });
}

for (const plot of document.querySelectorAll(".gl-plot")) {
  const stored = plot.querySelector("script").textContent;
  let [drawnAt, isPrinting] = [0, false];
  const fit = (width) => width === drawnAt || draw(plot, stored, (drawnAt = width));
  const fitScreen = () => isPrinting || !plot.clientWidth || fit(plot.clientWidth);
  new ResizeObserver(fitScreen).observe(plot.parentElement);
  addEventListener("beforeprint", () => ((isPrinting = true), fit(plot.closest(".columns") ? PAPER / 2 - 12 : PAPER)));
  addEventListener("afterprint", () => ((isPrinting = false), fitScreen()));
}
