// A table that can be searched, sorted and paged. Model text only ever becomes text nodes.
const spelled = (number) => number.toLocaleString("en");
const byText = new Intl.Collator("en", { numeric: true }).compare;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** Let a long name break after a slash or a comma. */
function breakable(text) {
  const shown = text.length > 600 ? `${text.slice(0, 200)}…${text.slice(-399)}` : text;
  return shown.split(/(?<=[/,])/).flatMap((part) => [part, document.createElement("wbr")]);
}

async function unpack(listing) {
  const bytes = Uint8Array.from(atob(listing.querySelector("script").textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Unknown values come last in either direction. */
function sorted(rows, key, direction) {
  const keyed = rows.map((row) => [key(row), row]);
  keyed.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (typeof a === "number" ? a - b : byText(a, b));
  });
  return keyed.map(([, row]) => row);
}

/**
 * `find(query)` gives the rows that match, best first. A column has a `title`, a `className`, a
 * `key(row)` to sort by and a `cell(row)` of DOM nodes. Paper gets up to `printed` rows.
 */
function showListing(listing, { columns, find, nothing, pageSize, printed = 0 }) {
  const search = listing.querySelector("input");
  const [previous, next] = listing.querySelectorAll(".controls button");
  let [found, start, order] = [[], 0, null];

  const cell = (row, column) => {
    const made = element("td", column.className, ...column.cell(row));
    if (column.className === "n") made.dataset.title = column.title; // For a row that is a card.
    return made;
  };
  const line = (row, className) => element("tr", className, ...columns.map((column) => cell(row, column)));

  const show = () => {
    const end = Math.min(start + pageSize, found.length);
    const [from, to] = found.length <= printed ? [0, found.length] : [start, end];
    const isOnPage = (at) => start <= from + at && from + at < end;
    const lines = found.slice(from, to).map((row, at) => line(row, isOnPage(at) ? "" : "on-paper"));
    listing.querySelector("tbody").replaceChildren(...lines);
    previous.disabled = start === 0;
    next.disabled = end === found.length;
    const place = listing.querySelector("output");
    place.className = from < start || to > end ? "on-screen" : "";
    place.textContent = found.length ? `${spelled(start + 1)} to ${spelled(end)} of ${spelled(found.length)}` : nothing;
  };

  const update = () => {
    found = find(search.value.trim());
    if (order) found = sorted(found, order.column.key, order.direction);
    start = 0;
    heads.forEach((head, at) => {
      head.ariaSort = order?.column === columns[at] ? (order.direction > 0 ? "ascending" : "descending") : null;
    });
    show();
  };

  const heads = columns.map((column) => {
    const button = element("button", "", column.title);
    button.addEventListener("click", () => {
      order = { column, direction: order?.column === column ? -order.direction : 1 };
      update();
    });
    return element("th", column.className, button);
  });
  listing.querySelector("thead").append(element("tr", "", ...heads));
  search.addEventListener("input", update);
  previous.addEventListener("click", () => ((start -= pageSize), show()));
  next.addEventListener("click", () => ((start += pageSize), show()));
  update();
  return (query) => {
    [search.value, order] = [query, null];
    update();
    listing.scrollIntoView({ block: "nearest" });
  };
}
