#include "harness/plan/expand.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "harness/plan/cover.h"

namespace fp8check {
namespace {

constexpr int kMostMatrixRows = 1'000'000;
constexpr int kMostCombinations = 5'000'000;
// A rule over more rows than this is also judged while some of its axes are open.
constexpr int kMostRowsTried = 4096;

class Expander {
 public:
  Expander(const std::shared_ptr<const CaseFile>& file, const Settings& overrides,
           std::vector<Case>& cases)
      : file_(*file), overrides_(overrides), cases_(cases), first_(cases.size()) {
    summary_.file = file;
    for (const Axis& axis : file_.axes) {
      const auto fixes_it = [&](const auto& setting) { return setting.first == axis.name; };
      if (std::any_of(overrides.begin(), overrides.end(), fixes_it)) continue;
      axes_.push_back(&axis);
      sizes_.push_back(static_cast<int>(axis.values.size()));
    }
    summary_.matrix_rows = count_combinations(sizes_, static_cast<int>(sizes_.size()));
  }

  ExpansionSummary expand() {
    if (file_.strength > 0 && file_.strength < std::ssize(axes_)) {
      add_cover();
    } else if (!file_.axes.empty() || file_.include.empty()) {
      add_every_row();
    }
    add_included_rows();
    summary_.cases = static_cast<int64_t>(cases_.size() - first_);
    if (summary_.cases == 0) refuse_empty_file();
    return std::move(summary_);
  }

 private:
  // Open axes take their first value.
  Settings settings_of(const Row& row) const {
    Settings settings;
    settings.reserve(row.size() + overrides_.size());
    for (size_t i = 0; i < row.size(); ++i) {
      settings.emplace_back(axes_[i]->name, axes_[i]->values[std::max(row[i], 0)]);
    }
    settings.insert(settings.end(), overrides_.begin(), overrides_.end());
    return settings;
  }

  void count_invalid(const Case& row) {
    LeftOut& left_out = summary_.invalid[row.broken_rule->when.text()];
    if (left_out.rows++ == 0) left_out.example = *row.invalid;
  }

  void add_row(const Row& row) {
    Case next = make_case(summary_.file, settings_of(row));
    const auto excludes = [&](const Expression& rule) {
      return holds_with_ranks(rule, file_, next.config);
    };
    if (next.invalid) {
      count_invalid(next);
    } else if (std::any_of(file_.exclude.begin(), file_.exclude.end(), excludes)) {
      ++summary_.excluded;
    } else {
      cases_.push_back(std::move(next));
    }
  }

  void add_every_row() {
    if (summary_.matrix_rows > kMostMatrixRows) {
      throw InputError(file_.matrix,
                       fmt::format("the matrix has {:.3g} rows, past the limit of {}",
                                   summary_.matrix_rows, with_commas(kMostMatrixRows)),
                       "add `cover: 2` or `cover: 3`, or split the file");
    }
    Row row(sizes_.size());
    for (bool more = true; more;) {
      add_row(row);
      size_t axis = row.size();
      while (axis > 0 && ++row[axis - 1] == sizes_[axis - 1]) row[--axis] = 0;
      more = axis > 0;
    }
  }

  void add_cover() {
    const double combinations = count_combinations(sizes_, file_.strength);
    if (combinations > kMostCombinations) {
      throw InputError(file_.matrix,
                       fmt::format("the cover has {:.3g} combinations, past the limit of {}",
                                   combinations, with_commas(kMostCombinations)),
                       "lower `cover`, or split the file");
    }
    const Cover cover = build_cover();
    for (const Row& row : cover.rows) add_row(row);
    if (cases_.size() - first_ != cover.rows.size()) {
      throw std::logic_error("the covering array of " + file_.stem +
                             " has a row that is not allowed");
    }
    if (cover.rows.empty()) add_row(Row(sizes_.size()));  // finds a reason to report
    summary_.strength = file_.strength;
    summary_.covered = cover.covered;
    summary_.impossible = cover.impossible;
    summary_.possible = static_cast<int64_t>(combinations) - cover.impossible;
  }

  Cover build_cover() const {
    std::vector<const Expression*> rules;
    std::vector<Constraint> constraints;
    for (const InvalidRule& rule : file_.trainer.invalid) {
      rules.push_back(&rule.when);
      constraints.push_back(constraint_against(rule.when, true));
    }
    for (const Expression& rule : file_.exclude) {
      rules.push_back(&rule);
      constraints.push_back(constraint_against(rule, false));
    }
    try {
      RowSpace space(sizes_, std::move(constraints));
      return covering_array(space, file_.strength);
    } catch (const SearchTooLong& search) {
      throw InputError(rules.at(search.constraint)->where(),
                       "this rule ties too many axes together for a cover to be found",
                       "split it into rules over fewer axes, or list the rows as presets");
    }
  }

  // The values that `name` has in the rows that complete `row`, and perhaps more.
  std::vector<Json> candidates_in(const Row& row, const std::string& name) const {
    for (const auto& [key, value] : overrides_) {
      if (key == name) return std::vector<Json>(1, value);
    }
    for (size_t i = 0; i < axes_.size(); ++i) {
      if (axes_[i]->name != name) continue;
      return row[i] == kOpen ? axes_[i]->values : std::vector<Json>(1, axes_[i]->values[row[i]]);
    }
    // Of the presets that set it, the last axis's wins.
    std::vector<Json> values;
    if (file_.config.contains(name)) values.push_back(file_.config[name]);
    for (const Axis& axis : file_.axes) {
      if (!axis.places.contains(name)) continue;
      const std::vector<Json> presets = candidates_in(row, axis.name);
      std::vector<Json> own;
      for (const Json& preset : presets) {
        const Config& settings = axis.presets.at(value_text(preset));
        if (settings.contains(name)) own.push_back(settings[name]);
      }
      if (own.size() == presets.size()) values.clear();
      values.insert(values.end(), own.begin(), own.end());
    }
    return values;
  }

  Constraint constraint_against(const Expression& rule, bool in_each_phase) const {
    const auto allows = [this, &rule, in_each_phase](const Row& row) {
      const Config config = config_with(file_, settings_of(row));
      const auto breaks = [&](const PhaseConfig& phase) {
        return holds_with_ranks(rule, file_, phase.config);
      };
      try {
        if (holds_with_ranks(rule, file_, config)) return false;
        if (!in_each_phase) return true;
        const std::vector<PhaseConfig> phases = declared_phases(file_, config);
        return std::none_of(phases.begin(), phases.end(), breaks);
      } catch (const InputError&) {
        return true;  // an earlier rule may guard this one; if none does, add_row reports it
      }
    };
    Constraint constraint{axes_behind(sources_of(rule, in_each_phase)), allows};
    double rows = 1;
    for (const int axis : constraint.axes) rows *= sizes_[axis];
    if (rows <= kMostRowsTried) return constraint;
    constraint.rules_out = [this, &rule](const Row& row) {
      return rule.surely_holds([&](const std::string& name) { return candidates_in(row, name); },
                               file_.keys);
    };
    return constraint;
  }

  std::set<std::string> sources_of(const Expression& rule, bool in_each_phase) const {
    std::set<std::string> names = rule.names();
    if (names.contains("ranks")) names.merge(rank_sources(file_.trainer));
    if (!in_each_phase) return names;
    std::set<std::string> indirect;
    for (const Phase& phase : file_.trainer.phases) {
      for (const std::string& key : phase.set.keys()) {
        if (!names.contains(key)) continue;
        indirect.merge(phase.set.sources_of(key));
        indirect.merge(sources_of(phase.when, false));
      }
    }
    names.merge(indirect);
    return names;
  }

  std::vector<int> axes_behind(const std::set<std::string>& names) const {
    std::vector<int> result;
    for (int i = 0; i < std::ssize(axes_); ++i) {
      bool matters = names.contains(axes_[i]->name);
      for (const auto& preset : axes_[i]->presets) {
        for (const std::string& name : names) matters = matters || preset.second.contains(name);
      }
      if (matters) result.push_back(i);
    }
    return result;
  }

  void add_included_rows() {
    if (file_.include.empty()) return;
    std::unordered_set<std::string> ids;
    for (size_t i = first_; i < cases_.size(); ++i) ids.insert(cases_[i].id);
    Problems problems;
    for (const IncludedRow& row : file_.include) {
      Settings settings = row.settings;
      problems.attempt([&] {
        Case written = make_case(summary_.file, settings);
        written.where = row.where;
        written.require_valid();
      });
      settings.insert(settings.end(), overrides_.begin(), overrides_.end());
      Case next = make_case(summary_.file, settings);
      next.where = row.where;
      if (next.invalid) {  // made so by the overrides
        count_invalid(next);
      } else if (ids.insert(next.id).second) {
        cases_.push_back(std::move(next));
      }
    }
    problems.throw_if_any();
  }

  [[noreturn]] void refuse_empty_file() const {
    std::vector<Problem> problems;
    for (const auto& [rule, left_out] : summary_.invalid) {
      problems.push_back({file_.matrix, "no valid case is left: " + left_out.example.cause,
                          left_out.example.remedy});
    }
    if (summary_.excluded > 0) {
      problems.push_back({file_.exclude.front().where(),
                          "no case is left: `exclude` removes every valid row", "narrow it"});
    }
    throw InputError(problems);
  }

  const CaseFile& file_;
  const Settings& overrides_;
  std::vector<Case>& cases_;
  size_t first_;
  std::vector<const Axis*> axes_;  // those that no override fixes
  std::vector<int> sizes_;
  ExpansionSummary summary_;
};

}  // namespace

int64_t ExpansionSummary::invalid_rows() const {
  int64_t total = 0;
  for (const auto& rule : invalid) total += rule.second.rows;
  return total;
}

ExpansionSummary expand(const std::shared_ptr<const CaseFile>& file, const Settings& overrides,
                        std::vector<Case>& cases) {
  return Expander(file, overrides, cases).expand();
}

}  // namespace fp8check
