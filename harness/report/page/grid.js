// The configurations: a grid with chosen keys along its sides and a mark for each case, and a list.

const KEYS_PER_SIDE = 3;
const MOST_ROWS = 40, MOST_COLUMNS = 6;
const LIST_PAGE = 100;
const NO_VALUE = "\u2013";

const byValue = new Intl.Collator("en", { numeric: true }).compare;
const inOrder = (a, b) => (b === "off") - (a === "off") || byValue(a, b);
const valueOf = (result, key) => result.values.get(key) ?? NO_VALUE;
const valuesOf = (cases, key) => [...new Set(cases.map((result) => valueOf(result, key)))].sort(inOrder);

// The keys in which cases differ, with the axes first.
function varyingKeys(cases) {
  const keys = new Set(cases.flatMap((result) => [...Object.keys(result.labels ?? {}), ...result.axes]));
  for (const result of cases) for (const key of result.values.keys()) keys.add(key);
  return [...keys].filter((key) => cases.some((result) => valueOf(result, key) !== valueOf(cases[0], key)));
}

// The blamed keys go along the sides, so that each cause shows as a block.
function firstPivot(cases, keys, groups) {
  const size = (side) => side.reduce((product, key) => product * valuesOf(cases, key).length, 1);
  const blamed = groups.slice(0, 2).map((group) => [...new Set(group.when.split(/ (?:and|or) \(?/).map((atom) => atom.split(" ")[0]))])
    .sort((a, b) => size(b) - size(a));
  const wanted = blamed.flatMap((names, i) => names.map((key, j) => [key, blamed.length > 1 ? i : j % 2]));
  const sides = [[], []];
  const place = (key, side, limit) => {
    const free = keys.includes(key) && !sides.flat().includes(key) && sides[side].length < KEYS_PER_SIDE;
    if (free && size([...sides[side], key]) <= limit) sides[side].push(key);
  };
  for (const [key, side] of wanted) place(key, side, side ? MOST_COLUMNS : MOST_ROWS);
  for (const [key] of wanted) place(key, 0, MOST_ROWS);
  for (const side of [0, 1].filter((i) => !sides[i].length)) {
    for (const key of keys.slice(0, 8)) place(key, side, side ? MOST_COLUMNS : 8);
  }
  return sides;
}

function pivotControls(view) {
  const options = [["", NO_VALUE], ...view.keys.map((key) => [key, key])];
  return ["rows", "columns"].map((name, side) => element("div", { class: "row" },
    element("span", { class: "dim" }, name),
    Array.from({ length: KEYS_PER_SIDE }, (_, i) => chooser(`${name} ${i + 1}`, options, view.pivot[side][i], (key) => {
      view.pivot[side][i] = key;
      view.redraw();
    }))));
}

function caseButton(view, result, className, ...children) {
  return element("button", {
    class: className, "data-case": result.index, title: `${result.name}\n${result.summary}`,
    "aria-label": `${result.outcome}: ${result.name}`, onclick: () => view.choose(result),
  }, children);
}

function gridView(view, cases) {
  const [rowKeys, columnKeys] = view.pivot.map((side) => side.filter(Boolean));
  const heading = (result, keys) => keys.map((key) => `${key}=${valueOf(result, key)}`).join("\n");
  const headings = (keys) => {
    const compare = (a, b) => keys.reduce((order, key) => order || inOrder(valueOf(a, key), valueOf(b, key)), 0);
    const examples = new Map(cases.map((result) => [heading(result, keys), result]));
    return [...examples].sort((a, b) => compare(a[1], b[1])).map(([text]) => text);
  };
  const cells = new Map();
  for (const result of cases) {
    const key = JSON.stringify([heading(result, rowKeys), heading(result, columnKeys)]);
    if (!cells.has(key)) cells.set(key, []);
    cells.get(key).push(caseButton(view, result, `mark ${result.state}`));
  }
  const columns = headings(columnKeys);
  return element("table", {},
    element("thead", {}, element("tr", {}, element("th", {}), columns.map((text) => element("th", {}, text)))),
    element("tbody", {}, headings(rowKeys).map((row) => element("tr", {}, element("th", {}, row),
      columns.map((column) => element("td", {},
        element("div", { class: "marks" }, cells.get(JSON.stringify([row, column])))))))));
}

function listView(view, cases) {
  const sorted = [...cases].sort((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state));
  const more = () => {
    view.listed += 10 * LIST_PAGE;
    view.redraw();
  };
  return [
    element("p", { class: "dim", id: "shown" }, `${cases.length} of ${view.cases.length} cases`),
    sorted.slice(0, view.listed).map((result) => caseButton(view, result, "entry",
      element("span", { class: `mark ${result.state}` }), element("span", { class: "mono" }, breakable(result.name)))),
    cases.length > view.listed && element("button", { class: "chip", onclick: more }, "more")];
}

