// Where a run went wrong: the map of tensors by step, and the picture of a weight's bytes.

// As a step uses them; any other role comes after these.
const ROLES_IN_ORDER = ["master", "param", "fp8", "fp8_columnwise", "amax", "grad"];

// From pale orange, for 0, to dark red, for 1.
const heat = (share) => `hsl(${36 - 38 * share} 85% ${74 - 36 * share}%)`;
const heatOfError = (error) => heat(Number.isFinite(error) ? Math.min(1, Math.max(0, 1 + Math.log10(error) / 9)) : 1);
const swatch = (colour) => element("span", { class: "swatch", style: `background: ${colour}` });

// One line for each tensor, in the order of the data flow, and one block of steps for each role.
function divergenceTable({ steps, rows }, failure) {
  const tensors = new Map(), roles = new Map();
  for (const row of rows) {
    if (!tensors.has(row.tensor)) tensors.set(row.tensor, new Map());
    tensors.get(row.tensor).set(row.role, row);
    if (!roles.has(row.role)) roles.set(row.role, new Set());
    row.error.forEach((error, i) => error !== null && roles.get(row.role).add(i));
  }
  const turn = (role) => ROLES_IN_ORDER.indexOf(role) + 1 || Infinity;
  const blocks = [...roles].filter(([, used]) => used.size).sort(([a], [b]) => turn(a) - turn(b) || 0)
    .map(([role, used]) => [role, [...used].sort((a, b) => a - b)]);
  const cell = (row, i) => {
    const error = toNumber(row?.error[i]);
    if (error === null) return element("td", {});
    const within = error <= toNumber(row.limit ?? 0);
    const first = failure?.tensor === row.tensor && failure.step === steps[i] && (failure.role ?? row.role) === row.role;
    return element("td", {
      class: `${within ? "within" : "beyond"}${first ? " first" : ""}`,
      style: within ? undefined : `background: ${heatOfError(error)}`,
      title: `${row.tensor} (${row.role}), step ${steps[i]}: ${numberText(error)}, limit ${numberText(toNumber(row.limit ?? 0))}`,
    });
  };
  const line = (head, cellsOf) => element("tr", {}, element("th", {}, head),
    blocks.map((block) => [cellsOf(...block), element("td", {})]));
  return element("table", {},
    element("thead", {},
      line("", (role, used) => element("th", { colspan: used.length, title: role }, role.replace("_columnwise", " col."))),
      line("step", (_, used) => used.map((i) => element("th", {}, steps[i])))),
    element("tbody", {}, [...tensors].map(([tensor, byRole]) =>
      line(tensor, (role, used) => used.map((i) => cell(byRole.get(role), i))))));
}

function divergenceFigure(divergence, failure) {
  return element("figure", { id: "divergence" },
    element("h3", {}, `Divergence from the ${divergence.against}`),
    element("figcaption", {}, "Relative difference; for FP8 roles, the share of bytes.",
      element("span", { class: "swatch within" }), "within the limit",
      [1e-9, 1e-6, 1e-3, 1].map((error) => [swatch(heatOfError(error)), error === 1 ? "1" : error.toExponential()])),
    element("div", { class: "map scroll" }, divergenceTable(divergence, failure)));
}

function bytesFigure(bytes) {
  const rows = bytes.cells.length, columns = bytes.cells[0]?.length ?? 0;
  const [height, width] = bytes.shape?.length === 2 ? bytes.shape : [rows, columns];
  const zoom = 220 / Math.max(height, width);
  const canvas = element("canvas", {
    width: columns, height: rows, role: "img", "aria-label": "Which bytes differ",
    style: `width: ${Math.max(60, width * zoom)}px; height: ${Math.max(60, height * zoom)}px`,
  });
  const context = canvas.getContext("2d");
  bytes.cells.forEach((digits, row) => [...digits].forEach((digit, column) => {
    if (digit === "0") return;
    context.fillStyle = heat(Number(digit) / 9);
    context.fillRect(column, row, 1, 1);
  }));
  const total = (bytes.shape ?? []).reduce((product, size) => product * size, 1);
  return element("figure", { id: "bytes" },
    element("h3", {}, "Bytes that differ"),
    element("figcaption", {},
      `${bytes.tensor} (${bytes.role}), step ${bytes.step}, by ${bytes.check}: ` +
      `${bytes.differing?.toLocaleString("en")} of ` +
      `${total.toLocaleString("en")} (${height} rows, ${width} columns).`,
      swatch(heat(1 / 9)), "a few in the cell", swatch(heat(1)), "all"),
    canvas);
}

