#include "harness/report/blame/atoms.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "harness/cases/expression.h"

namespace fp8check {
namespace {

constexpr size_t kMostValuesOfKey = 64;  // with more, a key only names its cases
constexpr size_t kMostValuesToPair = 8;

// What is added to an atom's cost, by the kind of its key and of its comparison.
constexpr int kNoAxis = 4, kPlacement = 115, kSourceFile = 40, kSameInFile = 42;
constexpr int kOrdered = 1, kUnequal = 2, kPair = 50;
// For one that holds where its option is off: a fault lies more often in what a user turns on.
constexpr int kIdle = 15;

// One key, with the cases that have each of its values. Null stands for a case without the key.
struct Column {
  std::string key;
  int surcharge = kNoAxis;
  std::map<Json, CaseSet> values;
};

class Table {
 public:
  explicit Table(const std::vector<CaseResult>& cases) : size_(cases.size()) {
    for (const CaseResult& result : cases) {
      for (const std::string& axis : result.axes) column(axis, 0);
    }
    for (size_t i = 0; i < size_; ++i) {
      for (const auto& [key, value] : cases[i].config.items()) put(column(key, kNoAxis), value, i);
    }
    const std::map<std::string, size_t> config_keys = index_;
    const auto put_context = [&](const std::string& key, int surcharge, const Json& value,
                                 size_t i) {
      if (!config_keys.contains(key)) put(column(key, surcharge), value, i);
    };
    for (size_t i = 0; i < size_; ++i) {
      const CaseResult& result = cases[i];
      for (const auto& [key, value] : result.labels) {
        put_context(config_keys.contains(key) ? "label." + key : key, 0, value, i);
      }
      put_context("ranks", kPlacement, result.ranks, i);
      put_context("device", kNoAxis, result.device, i);
      put_context("transport", kNoAxis, result.transport, i);
      put_context("trainer", kNoAxis, result.trainer, i);
      put_context("file", kSourceFile, Path(result.file).stem().string(), i);
    }
    for (Column& each : columns_) {
      add_absent(each);
      if (each.surcharge == kNoAxis && config_keys.contains(each.key) &&
          only_tells_files_apart(each))
        each.surcharge = kSameInFile;
    }
  }

  const std::vector<Column>& columns() const { return columns_; }

 private:
  Column& column(const std::string& key, int surcharge) {
    const auto [entry, added] = index_.try_emplace(key, columns_.size());
    if (added) columns_.push_back({.key = key, .surcharge = surcharge});
    return columns_[entry->second];
  }

  void put(Column& column, const Json& value, size_t index) const {
    if (column.values.size() > kMostValuesOfKey) return;
    column.values.try_emplace(value, size_).first->second.insert(index);
  }

  void add_absent(Column& column) const {
    CaseSet present(size_);
    for (const auto& [value, cases] : column.values) present = present | cases;
    for (size_t i = 0; i < size_; ++i) {
      if (!present.contains(i)) put(column, nullptr, i);
    }
  }

  bool only_tells_files_apart(const Column& column) const {
    if (!index_.contains("file")) return false;
    for (const auto& [name, file] : columns_[index_.at("file")].values) {
      for (const auto& [value, cases] : column.values) {
        const size_t shared = cases.common(file);
        if (shared != 0 && shared != file.count()) return false;
      }
    }
    return true;
  }

  size_t size_;
  std::vector<Column> columns_;
  std::map<std::string, size_t> index_;
};

bool is_plain_word(std::string_view text, std::string_view more) {
  const auto allowed = [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || more.find(c) != std::string::npos;
  };
  const Strings reserved = {"and", "or", "not", "in", "has"};
  return !text.empty() && std::isalpha(static_cast<unsigned char>(text.front())) != 0 &&
         text.back() != '+' && std::all_of(text.begin(), text.end(), allowed) &&
         !is_in(text, reserved);
}

// The flags of a key whose values look like `off`, `grad+tp` or `on`.
std::set<std::string> flags_of(const Column& column) {
  std::set<std::string> flags;
  bool combined = false;
  for (const auto& [value, cases] : column.values) {
    if (!value.is_string()) continue;
    const Strings parts = split(value_text(value), '+');
    combined = combined || parts.size() > 1 || value == "on";
    for (const std::string& part : parts) {
      if (!parse_switch(part) && is_plain_word(part, "_")) flags.insert(part);
    }
  }
  return combined ? flags : std::set<std::string>();
}

// What may follow the key, with its surcharge, plainest first.
std::vector<std::pair<std::string, int>> comparisons_for(const Column& column,
                                                         const Strings& keys) {
  Strings literals, numbers;
  for (const auto& [value, cases] : column.values) {
    const std::string literal = expression_literal(value, keys);
    if (!literal.empty()) literals.push_back(literal);
    if (value.is_number()) numbers.push_back(literal);
  }
  std::vector<std::pair<std::string, int>> comparisons;
  for (const std::string& literal : literals) comparisons.emplace_back("== " + literal, 0);
  // Two files or trainers that fail have no more in common than that.
  if (column.key == "file" || column.key == "trainer") return comparisons;
  for (const std::string& flag : flags_of(column))
    comparisons.emplace_back("has " + flag, kOrdered);
  for (const std::string& number : numbers) comparisons.emplace_back("> " + number, kOrdered);
  for (const std::string& number : numbers) comparisons.emplace_back("< " + number, kOrdered);
  for (const std::string& literal : literals) comparisons.emplace_back("!= " + literal, kUnequal);
  for (size_t i = 0; i < literals.size() && literals.size() <= kMostValuesToPair; ++i) {
    for (size_t j = i + 1; j < literals.size(); ++j) {
      comparisons.emplace_back(fmt::format("in [{}, {}]", literals[i], literals[j]), kPair);
    }
  }
  return comparisons;
}

// The evaluator of --filter decides which cases an atom selects, so that the two cannot disagree.
CaseSet selected_by(const std::string& text, const Column& column, size_t size) {
  const Expression expression = Expression::parse(text, {});
  CaseSet selected(size);
  for (const auto& [value, cases] : column.values) {
    const Config config = value.is_null() ? Config::object() : Config{{column.key, value}};
    if (expression.holds({.config = config, .lenient = true})) selected = selected | cases;
  }
  return selected;
}

// An option is off at `off`, and a size at its least value, if that is 0 or 1.
bool holds_when_off(const Atom& atom, const Column& column) {
  for (const Json& off : {Json(false), Json("off"), Json(0), Json(1)}) {
    const auto found = column.values.find(off);
    if (found != column.values.end()) return atom.cases.common(found->second) > 0;
  }
  return false;
}

}  // namespace

std::string option_of(const std::string& key, const CaseResult& result) {
  for (const PhaseResult& phase : result.phases) {
    if (!key.starts_with(phase.name + "_")) continue;
    std::string option = key.substr(phase.name.size() + 1);
    if (result.config.contains(option)) return option;
  }
  return key;
}

std::string expression_literal(const Json& value, const Strings& keys) {
  if (value.is_number() || value.is_boolean()) return value_text(value);
  if (!value.is_string()) return "";
  std::string text = value_text(value);
  if (is_plain_word(text, "_") && !is_in(text, keys)) return text;
  for (const char quote : {'\'', '"'}) {
    if (text.find(quote) == std::string::npos) return quote + text + quote;
  }
  return "";
}

std::vector<Atom> atoms_of(const std::vector<CaseResult>& cases) {
  const Table table(cases);
  Strings keys;
  for (const Column& column : table.columns()) keys.push_back(column.key);

  std::vector<Atom> atoms;
  for (const Column& column : table.columns()) {
    const size_t values = column.values.size();
    if (values < 2 || values > kMostValuesOfKey || !is_plain_word(column.key, "_.-")) continue;
    const auto first = static_cast<std::ptrdiff_t>(atoms.size());
    std::string option = column.key;
    for (auto each = cases.begin(); each != cases.end() && option == column.key; ++each)
      option = option_of(column.key, *each);
    for (const auto& [comparison, surcharge] : comparisons_for(column, keys)) {
      Atom atom{column.key, option, column.key + " " + comparison,
                kAtomCost + column.surcharge + surcharge};
      try {
        atom.cases = selected_by(atom.text, column, cases.size());
      } catch (const InputError&) {
        continue;  // the language cannot say it
      }
      if (holds_when_off(atom, column)) atom.cost += kIdle;
      const auto same = [&](const Atom& other) { return other.cases == atom.cases; };
      if (atom.cases.empty() || atom.cases.count() == cases.size()) continue;
      if (std::none_of(atoms.begin() + first, atoms.end(), same)) atoms.push_back(std::move(atom));
    }
  }
  return atoms;
}

}  // namespace fp8check
