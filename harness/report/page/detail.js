// Everything about one case.

const STATUS_CLASS = { pass: "good", fail: "bad", "n/a": "dim" };

function placeText({ step, tensor, role, rank }) {
  return [step !== undefined && `step ${step}`, tensor && (role ? `${tensor} (${role})` : tensor),
    rank !== undefined && `rank ${rank}`].filter(Boolean).join(", ");
}

const failureView = (failure) => [
  element("p", {}, element("b", { class: "bad" }, failure.check), " ", placeText(failure)),
  element("pre", {}, failure.message)];

const firstOperatorView = (result) => result.evidence?.first_operator?.text && element("div", { class: "first-operator" },
  element("p", {}, element("b", { class: "bad" }, "first wrong operator")),
  element("pre", {}, String(result.evidence.first_operator.text)));

function checksTable(result) {
  return element("table", { id: "checks" }, (result.details ?? []).map(({ check, basis, note, compared, not_compared: gaps = [] }) => {
    const status = result.checks[check];
    const failure = result.failures.find((each) => each.check === check);
    const text = failure ? placeText(failure) || failure.message.split("\n")[0]
      : [result.compared_keys?.[check]?.join(", "), compared, basis, note, ...gaps.map((gap) => `not compared: ${gap}`)]
        .filter(Boolean).join("; ");
    return element("tr", {}, element("td", {}, check), element("td", { class: STATUS_CLASS[status] }, status),
      element("td", { class: "dim" }, text));
  }));
}

function logsView(result, logs) {
  const tail = result.failures.find((failure) => failure.log_tail);
  const paths = (result.phases ?? []).flatMap((phase) => phase.logs.map((path) => [phase.name, path]));
  if (!tail && !paths.length) return [];
  return element("div", { id: "logs" }, element("h3", {}, "Logs"),
    tail && folded(tail.rank === undefined ? "how it ended" : `rank ${tail.rank}, which failed first`, true,
      element("pre", {}, tail.log_tail)),
    paths.map(([phase, path]) => folded([phase, path.split("/").pop()].filter(Boolean).join(": "), false,
      element("p", { class: "dim mono" }, path),
      element("pre", {}, Object.hasOwn(logs, path) ? logs[path] || "(empty)" : "(not on this page)"))));
}

function evidenceView({ curves = {}, divergence, bytes }, failure) {
  const metrics = Object.keys(curves).sort((a, b) => (b === "loss") - (a === "loss"));
  return [
    metrics.length > 0 && element("h3", {}, "Curves"),
    metrics.slice(0, 1).map((metric) => curveFigures(metric, curves[metric])),
    metrics.slice(1).map((metric) => folded(metric, false, curveFigures(metric, curves[metric]))),
    element("div", { class: "pictures" },
      divergence?.rows?.length > 0 && divergenceFigure(divergence, failure),
      bytes?.cells?.length > 0 && bytesFigure(bytes))];
}

function detailView(result, logs) {
  const [leading, ...later] = result.failures;
  const commands = (result.phases ?? []).map((phase) => element("pre", {}, phase.command.join(" ")));
  return [
    element("h2", {}, element("span", { class: `mark ${result.state}` }), " ", breakable(result.name)),
    element("p", { class: "dim" }, [
      result.outcome, `${result.ranks} rank${result.ranks === 1 ? "" : "s"}`, `${result.device} with ${result.transport}`,
      result.seconds && `${result.seconds.toFixed(1)} s`, result.file && `${result.file}:${result.line}`,
    ].filter(Boolean).join(" \u00b7 ")),
    result.reason && element("p", { class: "warn" }, result.reason),
    result.blocked_by && element("p", { class: "warn" }, `Not compared with ${result.blocked_by}, which itself failed.`),
    (result.notes ?? []).map((note) => element("p", { class: "warn" }, note)),
    Object.entries(result.keys_left_out ?? {}).map(([key, why]) => element("p", { class: "warn" }, `${key} is not compared: ${why}`)),
    (result.retries ?? []).map((cause) => element("p", { class: "warn" }, `Launched again: ${cause}`)),
    leading && failureView(leading),
    firstOperatorView(result),
    checksTable(result),
    later.length > 0 && folded(`further failures (${later.length})`, false, later.map(failureView)),
    evidenceView(result.evidence ?? {}, leading),
    result.reproduce && [element("h3", {}, "Reproduce"), element("pre", { class: "command" }, result.reproduce)],
    logsView(result, logs),
    element("h3", {}, "The run"),
    folded("config", false, pairsTable(result.config)),
    result.baseline && folded("baseline", false, element("pre", {}, result.baseline)),
    result.environment && folded("versions", false, pairsTable(result.environment)),
    commands.length > 0 && folded("command", false, commands)];
}

