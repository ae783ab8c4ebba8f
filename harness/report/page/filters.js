// Narrowing the cases: by outcome, cause, a key's value, or words.

// Outcomes, the most serious first. A `blocked` case failed only because its baseline or twin did.
const STATES = ["fail", "xpass", "blocked", "not-run", "unsupported", "xfail", "pass"];

const noFilter = () => ({ states: new Set(), values: new Map(), words: "", group: null });

// A word such as `tp=2` must match a key's whole value; any other, a part of the id or summary.
function matchesWord(result, word) {
  const [, key, value] = word.match(/^([^=]+)=([^=]+)$/) ?? [];
  if (result.values.has(key)) return result.values.get(key) === value;
  return `${result.name} ${result.summary}`.toLowerCase().includes(word.toLowerCase());
}

function filtered(cases, { states, values, words, group }) {
  const members = group && new Set(group.indices);
  const wanted = words.split(/[\s,]+/).filter(Boolean);
  return cases.filter((result) =>
    (!states.size || states.has(result.state)) && (!members || members.has(result.index)) &&
    [...values].every(([key, value]) => valueOf(result, key) === value) &&
    wanted.every((word) => matchesWord(result, word)));
}

function stateChip(view, state) {
  const count = view.cases.filter((result) => result.state === state).length;
  const toggle = (event) => {
    if (!view.filter.states.delete(state)) view.filter.states.add(state);
    event.currentTarget.setAttribute("aria-pressed", view.filter.states.has(state));
    view.redraw();
  };
  return count > 0 && element("button", { class: "chip", "data-state": state, "aria-pressed": false, onclick: toggle },
    element("span", { class: `mark ${state}` }), ` ${count} ${state}`);
}

function valueChooser(view, key) {
  const options = valuesOf(view.cases, key).map((value) => [`=${value}`, `${key}=${value}`]);
  return chooser(key, [["", key], ...options], "", (choice) => {
    if (choice) view.filter.values.set(key, choice.slice(1));
    else view.filter.values.delete(key);
    view.redraw();
  });
}

function filterControls(view) {
  const search = (event) => {
    view.filter.words = event.target.value;
    view.redraw();
  };
  return [
    element("div", { class: "row" }, STATES.map((state) => stateChip(view, state)),
      element("input", { type: "search", "aria-label": "Search", placeholder: "tp=2 replicas", oninput: search }),
      element("button", { class: "chip", id: "clear", onclick: () => view.narrowTo(null) },
        view.filter.group ? `clear: ${view.filter.group.title}` : "clear")),
    view.keys.length > 0 && folded("filter by key", false,
      element("div", { class: "row" }, view.keys.map((key) => valueChooser(view, key))))];
}

