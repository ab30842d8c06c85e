/** Fetch plotly from the kernel. The first widget to get an answer serves the whole page. */
async function plotlyFor(model) {
  if (!window.graphlabPlotly) {
    const [script] = await new Promise((resolve) => {
      model.on("msg:custom", (_, buffers) => resolve(buffers));
      model.send({ kind: "plotly", value: null });
    });
    const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
    window.graphlabPlotly ??= import(url).then(() => window.Plotly);
  }
  return window.graphlabPlotly;
}

export default {
  initialize,
  render({ model, el }) {
    el.classList.add("gl", "gl-charts", "tex2jax_ignore", "mathjax_ignore");
    let Plotly;
    let queue = Promise.resolve();
    let drawn = { figures: null, width: 0 };

    const mark = () => {
      for (const plot of el.querySelectorAll(".js-plotly-plot")) {
        const points = plot.data.map((trace) => trace.customdata?.indexOf(model.get("marked")) ?? -1);
        const found = points.some((at) => at >= 0) && plot.data[0].type !== "treemap";
        if (!found && !plot.data.some((trace) => trace.selectedpoints)) continue;
        const selected = (at, trace) => (found && plot.data[trace].customdata ? [at] : null);
        Plotly.restyle(plot, { selectedpoints: points.map(selected) });
      }
    };

    const draw = async () => {
      if (model.get("figures").length) Plotly ??= await plotlyFor(model);
      const [figures, width] = [model.get("figures"), el.clientWidth];
      if (!width || (figures === drawn.figures && width === drawn.width)) return;
      drawn = { figures, width };
      for (const plot of el.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
      el.replaceChildren(...figures.map(() => document.createElement("div")));
      for (const [at, figure] of structuredClone(figures).entries()) {
        const plot = el.children[at];
        plot.className = "gl-plot";
        plot.dataset.title = figure.layout.title.text;
        plot.style.height = `${figure.layout.height}px`;
      }
      for (const [at, { data, layout, config }] of structuredClone(figures).entries()) {
        const plot = el.children[at];
        await Plotly.newPlot(plot, data, { ...layout, width }, { ...config, responsive: false });
        plot.on("plotly_click", ({ points: [point] }) => {
          if (point.customdata) model.send({ kind: "click", value: point.customdata });
        });
      }
      if (!el.clientWidth) drawn.width = 0;
      mark();
    };

    const enqueue = (work) => () => (queue = queue.then(work).catch(reportError));
    model.on("change:figures", enqueue(draw));
    model.on("change:marked", enqueue(mark));
    const resizes = new ResizeObserver(() => {
      if (!el.clientWidth) drawn.width = 0; // Text that was laid out while hidden overlaps.
      enqueue(draw)();
    });
    resizes.observe(el);
    return () => resizes.disconnect();
  },
};
