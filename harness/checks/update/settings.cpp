// The running optimizer against the manifest's `optimizer`. Only what that states binds.
#include <fmt/format.h>

#include <cmath>

#include "harness/checks/update/update.h"

namespace fp8check {
namespace {

// The trainer may keep a setting in fp32.
bool is_same_setting(double running, double stated) {
  return std::abs(running - stated) <= 2e-7 * std::abs(stated);
}

class SettingsCheck {
 public:
  explicit SettingsCheck(const UpdateFacts& facts) : facts_(facts), stated_(facts.stated) {
    if (const Algorithm* algorithm = algorithm_named(stated_.algorithm.value_or("")))
      companion_ = algorithm->companion;
  }

  void check_step(int step, const std::vector<RankUpdate>& lines) {
    step_ = step;
    bool decays = false;
    bool updates = false;
    bool has_stated_algorithm = false;
    for (const RankUpdate& line : lines) {
      rank_ = line.rank;
      for (const OptimizerGroup& group : line.groups) {
        if (group.is_frozen() || group.names->empty()) continue;
        if (stated_.clip)
          require("clip", line.clip.value_or(0), *stated_.clip, group.names->front());
        check_group(group);
        updates = true;
        has_stated_algorithm = has_stated_algorithm || group.algorithm == stated_.algorithm;
        decays = decays || setting_of(group, "weight_decay") != 0;
      }
    }
    if (updates && companion_ != nullptr && !has_stated_algorithm)
      refuse("algorithm", companion_, stated_.algorithm.value_or(""), "every weight");
    if (updates && !decays && !stated_.decays_vectors &&
        stated_.settings.contains("weight_decay")) {
      require("weight_decay", 0, stated_.settings.at("weight_decay"), "every weight");
    }
  }

 private:
  static double setting_of(const OptimizerGroup& group, const std::string& name) {
    return group.settings.contains(name) ? group.settings.at(name) : 0;
  }

  // Where the manifest leaves a choice, the group's own.
  std::string algorithm_for(const std::string& name, const OptimizerGroup& group) const {
    std::string stated = stated_.algorithm.value_or(group.algorithm);
    if (companion_ == nullptr) return stated;
    const auto master = facts_.masters.find(name);
    if (!stated_.matrices || master == facts_.masters.end())
      return group.algorithm == companion_ ? companion_ : stated;
    const bool is_matrix = master->second->shape.size() == 2;
    return is_matrix && matches_any_glob(*stated_.matrices, name) ? stated : companion_;
  }

  void check_group(const OptimizerGroup& group) {
    const std::string& weight = group.names->front();
    for (const std::string& name : *group.names) {
      const std::string wanted = algorithm_for(name, group);
      if (group.algorithm != wanted) return refuse("algorithm", group.algorithm, wanted, name);
    }
    for (const auto& [name, value] : stated_.settings) {
      if (name == "lr" || name == "weight_decay") continue;
      const bool is_adams = name == "beta1" || name == "beta2" || name == "eps";
      if (companion_ != nullptr && is_adams != (group.algorithm == companion_)) continue;
      if (!group.settings.contains(name) && value != 0) {
        refuse(name, "none", fmt::format("{}", value), weight);
      }
      require(name, setting_of(group, name), value, weight);
    }
    check_decay(group);
  }

  // Without `decay`, any weight may be exempt.
  void check_decay(const OptimizerGroup& group) {
    const double running = setting_of(group, "weight_decay");
    const auto stated = stated_.settings.find("weight_decay");
    for (const std::string& name : *group.names) {
      const auto master = facts_.masters.find(name);
      const bool has_shape = master != facts_.masters.end();
      const bool all_decay = stated_.decays_vectors == true;
      const bool matrices_decay = stated_.decays_vectors == false && has_shape;
      if (matrices_decay && master->second->shape.size() < 2) {
        require("weight_decay", running, 0, name);
      } else if (stated != stated_.settings.end() &&
                 (all_decay || matrices_decay || running != 0)) {
        require("weight_decay", running, stated->second, name);
      }
    }
  }

  void require(const std::string& name, double running, double stated, const std::string& weight) {
    if (is_same_setting(running, stated)) return;
    refuse(name, fmt::format("{}", running), fmt::format("{}", stated), weight);
  }

  void refuse(const std::string& name, const std::string& running, const std::string& stated,
              const std::string& weight) {
    if (!refused_.insert(name).second) return;
    facts_.input.findings.add_for_metric(
        "optimizer", step_,
        fmt::format("the optimizer's `{}` is {}, but the manifest asks for {}\nfor {}", name,
                    running, stated, weight),
        rank_);
  }

  const UpdateFacts& facts_;
  const StatedOptimizer& stated_;
  const char* companion_ = nullptr;
  int step_ = 0;
  int rank_ = 0;
  std::set<std::string> refused_;
};

}  // namespace

void require_stated_settings(const UpdateFacts& facts) {
  if (!facts.input.spec.optimizer) return;
  SettingsCheck check(facts);
  for (const PhaseRecord& phase : facts.input.record.phases) {
    for (const auto& [step, lines] : phase.updates) check.check_step(step, lines);
  }
}

}  // namespace fp8check
