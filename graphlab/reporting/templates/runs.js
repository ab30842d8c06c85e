// The runs of a sweep, or the tensors of two models.
const listing = document.querySelector(".listing");
const { titles, kinds, rows, nothing = "No run matches." } = await unpack(listing);
const FORMATS = {
  name: breakable,
  error: breakable,
  count: (value) => [spelled(value)],
  word: (value) => [value],
  large: (value) => [value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 }).replace("B", "G")],
  seconds: (value) => [`${(1000 * value).toLocaleString("en", { maximumSignificantDigits: 3 })} ms`],
  ratio: (value) => [value.toFixed(2)],
  small: (value) => [value && value < 1e-3 ? value.toExponential(1) : String(Number(value.toPrecision(3)))],
  cosine: (value) => [value.toFixed(6)],
  share: (value) => [value.toLocaleString("en", { style: "percent", maximumSignificantDigits: 3 })],
};

showListing(listing, {
  columns: titles.map((title, at) => ({
    title,
    className: kinds[at] === "error" ? "name rest error" : kinds[at] !== "name" ? "n" : at === 0 ? "name rest node" : "name rest",
    key: (row) => row[at],
    cell: (row) => (row[at] === null ? [] : FORMATS[kinds[at]](row[at])),
  })),
  find(query) {
    const words = query.toLowerCase().split(/\s+/);
    const status = (row) => (row[kinds.indexOf("error")] ? "error failed" : "");
    const text = (row) => [...row.filter((value) => typeof value === "string"), status(row)].join("\n").toLowerCase();
    return rows.filter((row) => words.every((word) => text(row).includes(word)));
  },
  nothing,
  pageSize: 25,
  printed: 1000,
});
