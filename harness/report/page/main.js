// Reads the embedded results, and ties the parts of the page together.

function prepared(result, index, [name, summary, blocked]) {
  const { device, transport, trainer, ranks, file } = result;
  const values = Object.entries({ device, transport, trainer, ranks, file, ...result.config });
  for (const [key, value] of Object.entries(result.labels ?? {})) {
    values.push([Object.hasOwn(result.config, key) ? `label.${key}` : key, value]);
  }
  return {
    ...result, index, name, summary, state: blocked ? "blocked" : result.outcome,
    values: new Map(values.map(([key, value]) => [key, valueText(value)])),
  };
}

class View {
  constructor({ results, page }) {
    this.all = [...results.cases, ...results.support].map((result, i) => prepared(result, i, page.cases[i]));
    this.cases = this.all.slice(0, results.cases.length);
    this.groups = results.groups.map((group, i) => ({ ...group, ...page.groups[i] }));
    this.logs = page.logs;
    this.keys = varyingKeys(this.cases);
    this.pivot = firstPivot(this.cases, this.keys, this.groups);
    this.chosen = null;
  }

  narrowTo(group) {
    this.filter = { ...noFilter(), group };
    this.listed = LIST_PAGE;
    show("filters", filterControls(this));
    this.redraw();
    if (group) this.choose(this.cases[group.example]);
  }

  redraw() {
    const cases = filtered(this.cases, this.filter);
    show("grid", gridView(this, cases));
    show("list", listView(this, cases));
    this.markChosen();
  }

  choose(result) {
    this.chosen = result;
    history.replaceState(null, "", `#${encodeURIComponent(result.name)}`);
    show("detail", detailView(result, this.logs));
    this.markChosen();
  }

  markChosen() {
    for (const node of document.querySelectorAll("[aria-current]")) node.removeAttribute("aria-current");
    for (const node of document.querySelectorAll(`[data-case="${this.chosen?.index}"]`)) {
      node.setAttribute("aria-current", true);
    }
  }

  // The case in the address, else the example of the first cause, else the most serious one.
  chooseFirst() {
    const worst = STATES.map((state) => this.cases.find((result) => result.state === state)).find(Boolean);
    const linked = this.all.find((result) => `#${encodeURIComponent(result.name)}` === location.hash);
    const first = linked ?? this.cases[this.groups[0]?.example] ?? worst;
    if (first) this.choose(first);
  }
}

function causeView(view, group) {
  const example = view.cases[group.example];
  return element("article", { class: "cause" },
    element("h2", {}, group.title), element("p", { class: "dim" }, group.counts),
    element("p", {}, example.summary),
    firstOperatorView(example),
    group.symptoms.map((text) => element("p", { class: "dim" }, text)),
    (group.smallest ?? []).map((id) => element("p", { class: "mono" }, `smallest: ${id}`)),
    group.alternatives.length > 0 && folded(
      element("span", { class: "warn" }, "Left open: these cases cannot tell that condition from others"), false,
      element("ul", { class: "mono" }, group.alternatives.map((text) => element("li", {}, text))),
      element("pre", { class: "command" }, group.shrink)),
    element("div", { class: "row" },
      element("button", { class: "chip", onclick: () => view.narrowTo(group) }, "show these cases")));
}

function remarksView(view, remarks) {
  const support = view.all.slice(view.cases.length).filter((result) => result.outcome === "fail");
  return [
    remarks.map(({ title, items, fails, fact }) => folded(element("span", { class: fails ? "bad" : fact ? "" : "warn" }, title), fails || fact,
      element("ul", {}, items.map((item) => element("li", {}, item))))),
    support.length > 0 && folded("Open a failed baseline, twin or noise run", false,
      support.map((result) => caseButton(view, result, "entry mono", result.name)))];
}

function start() {
  const data = JSON.parse(document.getElementById("data").textContent);
  const view = new View(data);
  document.getElementById("headline").classList.toggle("passed", data.page.passed);
  show("facts", data.page.facts.join(" \u00b7 "));
  show("causes", view.groups.map((group) => causeView(view, group)));
  show("remarks", remarksView(view, data.page.remarks));
  show("pivot", view.keys.length > 0 && pivotControls(view));
  show("origin", folded("Where this ran", false, (data.results.parts ?? [data.results.origin]).map((each) => pairsTable(each))));
  view.narrowTo(null);
  view.chooseFirst();
  window.addEventListener("hashchange", () => view.chooseFirst());
}

start();
