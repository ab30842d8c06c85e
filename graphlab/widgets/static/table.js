const [LONG, VERY_LONG] = [26, 100];
const TYPING_PAUSE = 250;
const count = (number) => number.toLocaleString("en");

function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

export default {
  initialize,
  render({ model, el }) {
    el.classList.add("gl", "gl-table", "tex2jax_ignore", "mathjax_ignore");
    const send = (kind, value) => model.send({ kind, value });
    const scroller = add(el, "div", { className: "gl-scroll" });
    const table = add(scroller, "table");
    const [head, body, footer] = [table.createTHead(), table.createTBody(), add(el, "p")];
    const turner = (textContent, pages) =>
      add(footer, "button", { textContent, className: "gl-chip", onclick: () => send("turn", pages) });
    const earlier = [turner("First", -1e9), turner("Previous", -1)];
    const later = [turner("Next", 1), turner("Last", 1e9)];
    const position = add(footer, "output");
    let columns = [];

    const showHeader = () => {
      head.replaceChildren();
      const [titles, filters] = [head.insertRow(), head.insertRow()];
      columns = model.get("_header").map(({ name, number, suggestions }) => {
        const title = add(titles, "th", { className: number ? "n" : "" });
        const textContent = name.replaceAll("_", " ");
        add(title, "button", { textContent, onclick: () => send("sort", name) });
        const cell = filters.insertCell();
        const input = add(cell, "input", {
          size: 1,
          ariaLabel: `Filter ${name}`,
          placeholder: number ? ">0" : "filter",
          title: number ? "A number, or such as >3 or !=1" : 'A part of the text, or "the whole text"',
        });
        const list = add(cell, "datalist", { id: `gl-${Math.random()}` });
        for (const value of suggestions) add(list, "option", { value });
        if (suggestions.length) input.setAttribute("list", list.id);
        const column = { name, number, title, input, typing: 0 };
        input.addEventListener("input", () => {
          clearTimeout(column.typing);
          column.typing = setTimeout(() => {
            column.typing = 0;
            send("filter", { [name]: input.value });
          }, TYPING_PAUSE);
        });
        return column;
      });
    };

    const showPage = () => {
      const { rows, start, found, total, filters, order } = model.get("_page");
      if (!rows) return; // The first page is on its way.
      for (const { name, title, input, typing } of columns) {
        title.ariaSort = order?.[0] !== name ? "none" : order[1] ? "descending" : "ascending";
        if (!typing && document.activeElement !== input) input.value = filters[name] ?? "";
      }
      body.replaceChildren();
      for (const { cells, click, marked } of rows) {
        const row = add(body, "tr", { className: marked ? "current" : "" });
        if (click) {
          row.tabIndex = 0;
          row.onclick = () => send("click", click);
          row.onkeydown = (event) => event.key === "Enter" && row.onclick();
        }
        for (const [at, textContent] of cells.entries()) {
          const long = textContent.length > VERY_LONG ? "long wide" : textContent.length > LONG ? "long" : "";
          add(row, "td", { textContent, className: columns[at]?.number ? "n" : long });
        }
      }
      const marked = body.querySelector(".current");
      const [top, bottom] = [marked?.offsetTop - head.offsetHeight, marked?.offsetTop + marked?.offsetHeight];
      scroller.scrollTop = marked ? Math.min(top, Math.max(scroller.scrollTop, bottom - scroller.clientHeight)) : 0;
      for (const button of earlier) button.disabled = start === 0;
      for (const button of later) button.disabled = start + rows.length >= found;
      for (const button of [...earlier, ...later]) button.hidden = rows.length === found;
      const range = found ? `${count(start + 1)} to ${count(start + rows.length)} of ${count(found)}` : "No rows";
      position.textContent = found < total ? `${range}, filtered from ${count(total)}` : range;
    };

    model.on("change:_header", () => (showHeader(), showPage()));
    model.on("change:_page", showPage);
    showHeader();
    showPage();
  },
};
