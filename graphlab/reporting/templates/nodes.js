// Every node, with its fate in each run. fates.py describes the data.
const listing = document.querySelector(".listing");
const nodes = await unpack(listing);
const names = nodes.name.map((name) => name.toLowerCase());

/** For each run and row: the events about it, in order, each with this row's target. */
const stories = nodes.events.map((events) => {
  const byRow = new Array(names.length);
  for (const event of events) {
    event.text = [event.action, event.pass, ...event.reasons.flat()].join("\n").toLowerCase();
    let row = 0;
    event.gaps.forEach((gap, at) => (byRow[(row += gap)] ??= []).push({ event, target: event.targets[at], op: event.ops[at] }));
  }
  return byRow;
});

/** For each run, by row: a fused layer, under the node that it is known as, and under its own. */
const [layers, holders] = ["namesake", "row"].map((key) => nodes.fusions.map((all) => new Map(all.map((one) => [one[key], one]))));

/** The last change, or else that a guard kept it, or that no pass considered it. */
function fate(run, row) {
  if (![-1, run].includes(nodes.addedBy[row])) return "absent";
  if (layers[run].has(row)) return layers[run].get(row).absorbed.length ? "fused" : "moved";
  const actions = stories[run][row]?.map(({ event }) => event.action) ?? [];
  return actions.findLast((action) => action !== "kept") ?? actions[0] ?? "unchanged";
}

const fates = stories.map((_, run) => names.map((_, row) => fate(run, row)));
const isDisputed = (row) => fates.some((ofRun) => ofRun[row] !== fates[0][row]);
const interest = (row) => (isDisputed(row) ? 0 : ({ unchanged: 3, kept: 2 }[fates[0][row]] ?? 1));
const everyRow = sorted([...names.keys()], interest, 1);
const label = (name, row) => (nodes.function[row] ? `${name}@${nodes.function[row]}` : name);

/** The op that a node began as, and those that it ended as. */
const lastOp = (ofRun, row) => ofRun[row]?.findLast(({ op }) => op)?.op;
const ops = (row) => [...new Set([nodes.op[row], ...stories.map((ofRun) => lastOp(ofRun, row))])].filter(Boolean);
const tensors = (row) => nodes.tensors[row].split(" ");

function mentions(row, word) {
  return (
    label(nodes.name[row], row).toLowerCase().includes(word) ||
    [...ops(row), nodes.tensors[row], nodes.module[row], nodes.source[row]].join(" ").toLowerCase().includes(word) ||
    fates.some((ofRun) => ofRun[row] === word) ||
    stories.some((ofRun) => ofRun[row]?.some(({ event }) => event.text.includes(word)))
  );
}

/** A tensor's name, `^name` and `name@function` all find the node. The closest names come first. */
function find(query) {
  if (!query) return everyRow;
  const node = query.replace(/^\^/, "").replace(/:\d+(?=@|$)/, "");
  const [lower, words] = [node.toLowerCase(), node.toLowerCase().split(/\s+/)];
  const distance = (row) => {
    const [name, isInBody] = [nodes.name[row], nodes.function[row] !== ""];
    if (name === query || label(name, row) === query) return isInBody ? 1 : 0;
    if (name === node || label(name, row) === node) return isInBody ? 3 : 2;
    if (names[row] === lower || tensors(row).includes(query)) return 4;
    if (names[row].endsWith(`/${lower}`) || ops(row).at(-1) === query) return 5;
    if (names[row].startsWith(lower)) return 6;
    return names[row].includes(lower) ? 7 : 8;
  };
  const found = everyRow.filter((row) => nodes.name[row] === query || words.every((word) => mentions(row, word)));
  return sorted(found, distance, 1);
}

function link(target, row) {
  const button = element("button", "link", ...breakable(target));
  button.addEventListener("click", () => lookUp(label(target, row), target));
  return button;
}

function told({ event, target }, row) {
  const line = element("div", "event", element("b", event.action, event.action), " ");
  line.append(element("small", "", `step ${event.step}, ${event.pass}`));
  for (const [name, sentence] of event.reasons) line.append(" ", element("code", "", name), ` ${sentence}`);
  if (target) line.append(` ${event.targetWords} `, link(target, row), ".");
  return line;
}

/** A fused layer goes on in the row of the last node that it absorbed, whose name its readers know. */
function fusion(run, row) {
  const [layer, held, lines] = [layers[run].get(row), holders[run].get(row), []];
  if (layer) {
    const parts = layer.absorbed.flatMap(([op, name], at) => [`${at ? "," : " It absorbed"} ${op} `, link(name, row)]);
    const end = parts.length ? [layer.more ? ` and ${layer.more} more.` : "."] : [];
    const renamed = layer.row === row ? [] : [" Its name in the result is ", link(layer.name, row), "."];
    lines.push([element("b", "rewritten", parts.length ? "fused" : "moved"), ` It lives on as ${layer.op}.`, ...parts, ...end, ...renamed]);
  }
  if (held && held !== layer && held.namesake >= 0) lines.push([`Under this name, the result has the ${held.op} `, link(nodes.name[held.namesake], row), "."]);
  return lines.map((line) => element("div", "event", ...line));
}

function story(run, row) {
  const events = stories[run][row]?.filter(({ event }) => event.action !== "removed" || !layers[run].has(row));
  const why = fates[run][row] === "absent" ? " Another pipeline added it." : " No pass removed or rewrote it.";
  const lines = events?.map((entry) => told(entry, row)) ?? [element("div", "event", element("b", "unchanged", fates[run][row]), why)];
  lines.unshift(...fusion(run, row));
  return stories.length > 1 ? [element("span", "number in-card", run + 1), ...lines] : lines;
}

/** A module that the name already tells is left out. */
function origins(row) {
  const module = nodes.name[row].includes(nodes.module[row]) ? "" : nodes.module[row];
  return [module, nodes.source[row]].filter(Boolean);
}

const searchFor = showListing(listing, {
  columns: [
    {
      title: "node",
      className: "name node",
      key: (row) => nodes.name[row],
      cell: (row) => [
        element("span", "", ...breakable(nodes.name[row])),
        ...(nodes.function[row] ? [element("small", "", " in ", ...breakable(nodes.function[row]))] : []),
        ...origins(row).map((text) => element("small", "origin", ...breakable(text))),
      ],
    },
    { title: "op", className: "name op", key: (row) => nodes.op[row], cell: (row) => breakable(ops(row).join(" → ")) },
    ...stories.map((_, run) => ({
      title: stories.length > 1 ? `in pipeline ${run + 1}` : "fate and reason",
      className: "name rest",
      key: (row) => fates[run][row],
      cell: (row) => story(run, row),
    })),
  ],
  find,
  pageSize: 12,
  nothing: nodes.isWhole ? "No node matches, and the table has them all." : "No match among the rows that the table has.",
});

/** A target is in the same function, or else in the graph around it. */
function lookUp(inFunction, plain) {
  searchFor(find(inFunction).length ? inFunction : plain);
}
