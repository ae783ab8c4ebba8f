#include "harness/diagnose/trace/trace.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/record/tensor_line.h"

namespace fp8check {
namespace {

constexpr std::string_view kTracePage = "docs/debugging.md";

StoredArray real_array(const Fields& line, TensorLines& files) {
  const StoredArray& array = files.array_of(line);
  if (is_integer(array.dtype) || is_fp8(array.dtype) || array.dtype == Dtype::kE8M0 ||
      array.shape.empty()) {
    line.refuse("a traced tensor must be F64, F32, BF16 or F16, with at least one dimension");
  }
  return array;
}

void add_weight(const Fields& line, const StoredArray& values, Trace& trace) {
  const Extents shape = line.extents("shape");
  const Extents offset = line.extents("offset");
  TracedWeight& weight =
      trace.weights.try_emplace(line.text("name"), TracedWeight{line.text("module"), shape})
          .first->second;
  bool fits =
      shape == weight.shape && offset.size() == shape.size() && values.shape.size() == shape.size();
  for (size_t axis = 0; fits && axis < shape.size(); ++axis)
    fits = offset[axis] + values.shape[axis] <= shape[axis];
  if (!fits) line.refuse("this piece does not fit in the weight's `shape`");
  weight.boxes.push_back({offset, values});
}

void add_line(const Fields& line, int rank, TensorLines& files, Trace& trace) {
  const Strings ports{"input", "output", "grad_output", "grad_input", "grad_weight"};
  const std::string port = line.choice("port", ports);
  const StoredArray values = real_array(line, files);
  if (values.count == 0) return;
  if (port == ports.back()) return add_weight(line, values, trace);

  const auto whole = [&](const char* name, int64_t least) {
    return line.has(name) ? line.integer(name, least) : least;
  };
  TracedPiece piece{.rank = rank,
                    .chunk = static_cast<int>(whole("chunk", 0)),
                    .call = whole("call", 0),
                    .every = whole("every", 1),
                    .values = values,
                    .called_at = line.text("called_at", ""),
                    .defined_at = line.text("defined_at", "")};
  if (line.has("rows")) {
    const StoredArray& ids = files.array_of(line, "rows");
    if (ids.dtype != Dtype::kI64 || ids.shape != Extents{values.count / piece.width(), 2})
      line.refuse("`rows` must be I64, with the sample and the token of each row");
    piece.ids = ids.data;
  }
  TracedPort& traced = trace.ports[{
      line.text("module"), static_cast<Port>(std::ranges::find(ports, port) - ports.begin()),
      static_cast<int>(whole("index", 0)), line.has("recomputed") && line.is_on("recomputed")}];
  traced.time = std::min(traced.time, line.integer("time", 0, int64_t{1} << 62U));
  traced.pieces.push_back(std::move(piece));
}

}  // namespace

std::set<int> TracedPort::ranks() const {
  std::set<int> all;
  for (const TracedPiece& piece : pieces) all.insert(piece.rank);
  return all;
}

bool lies_within(const std::string& module, const std::string& outer) {
  return module != outer && (outer.empty() || module.starts_with(outer + "."));
}

std::set<std::string> Trace::cut_modules() const {
  using Holders = std::set<std::pair<int, int>>;  // ranks and chunks
  std::map<std::string, Holders> holders;
  std::multimap<int64_t, std::string> by_time;
  for (const auto& [key, port] : ports) {
    by_time.emplace(port.time, key.module);
    for (const TracedPiece& piece : port.pieces)
      holders[key.module].emplace(piece.rank, piece.chunk);
  }
  // The first module that it runs is then on only one of those stages.
  std::set<std::string> cut;
  for (const auto& outer : holders) {
    const auto first = std::ranges::find_if(
        by_time, [&](const auto& inner) { return lies_within(inner.second, outer.first); });
    if (first != by_time.end() && holders.at(first->second).size() < outer.second.size())
      cut.insert(outer.first);
  }
  return cut;
}

Trace read_trace(const Path& folder, int ranks, int step) {
  Trace trace;
  Record holder;
  TensorLines files(folder, holder);
  for (int rank = 0; rank < ranks; ++rank) {
    const Path path = folder / fmt::format("rank-{}.jsonl", rank);
    if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) continue;
    for_each_line_of(path, [&](std::string_view text, int number) {
      if (text.find("\"trace\"") == std::string_view::npos) return;
      const Location where{display_path(path), number};
      const Json json = parse_python_json(text, where);
      const Fields line(json, "the line", where, kTracePage);
      if (line.text("type") == "trace" && line.integer("step", 1) == step)
        add_line(line, rank, files, trace);
    });
  }
  trace.files = std::move(holder.files);
  return trace;
}

}  // namespace fp8check
