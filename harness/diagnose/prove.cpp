#include "harness/diagnose/prove.h"

#include <algorithm>

#include "harness/checks/traits.h"
#include "harness/diagnose/moves.h"
#include "harness/diagnose/shrink.h"
#include "harness/report/blame/causes.h"
#include "harness/report/blame/proofs.h"
#include "harness/report/blame/symptom.h"
#include "harness/report/findings.h"

namespace fp8check {
namespace {

constexpr int kMostSetbacks = 2;

// One fault can have several, such as `tp > 1` from the start and `resume_tp > 1`.
struct Way {
  Strings trigger;
  Strings keys;  // that the smallest case has at other than their plain values
  CaseResult smallest;
};

bool has_every_term(const Way& way, const Way& wider) {
  return std::ranges::all_of(wider.trigger,
                             [&](const std::string& term) { return is_in(term, way.trigger); });
}

// Whether both need one option, but at other values: `fp8 == block` and `fp8 == mxfp8`.
bool disagree(const Way& a, const Way& b) {
  return std::ranges::any_of(a.keys, [&](const std::string& key) {
    const auto is_on_key = [&](const std::string& term) { return term.starts_with(key + " "); };
    const auto one = std::ranges::find_if(a.trigger, is_on_key);
    const auto other = std::ranges::find_if(b.trigger, is_on_key);
    return is_in(key, b.keys) && one != a.trigger.end() && other != b.trigger.end() &&
           *one != *other;
  });
}

Strings options_of(const Way& way) {
  Strings options;
  for (const std::string& key : way.keys) options.push_back(option_of(key, way.smallest));
  return options;
}

// To join two faults hides one, so their options and their smallest failures must both agree.
bool lead_to_one_fault(const Way& a, const Way& b) {
  const Failure one = leading_failure(a.smallest);
  const Failure other = leading_failure(b.smallest);
  if (a.smallest.trainer != b.smallest.trainer || failure_kind(one) != failure_kind(other))
    return false;
  if (has_every_term(a, b) || has_every_term(b, a)) return !are_unlike(a.smallest, b.smallest);
  if (one.check != other.check || !share_half(options_of(a), options_of(b))) return false;
  if (disagree(a, b)) return symptom_of(a.smallest) == symptom_of(b.smallest);
  return traits_of(one.check).compares()
             ? symptom_of(a.smallest).place == symptom_of(b.smallest).place
             : break_one_rule(one, other);
}

struct ProvedCause {
  std::vector<Way> ways;
  std::vector<size_t> shrunk;  // in Results::cases
  size_t experiments = 0;

  void add(Way way) {
    if (std::ranges::any_of(ways, [&](const Way& known) { return has_every_term(way, known); }))
      return;
    std::erase_if(ways, [&](const Way& known) { return has_every_term(known, way); });
    ways.push_back(std::move(way));
  }

  bool shares_a_fault_with(const ProvedCause& other) const {
    return std::ranges::any_of(ways, [&](const Way& own) {
      return std::ranges::any_of(other.ways,
                                 [&](const Way& way) { return lead_to_one_fault(own, way); });
    });
  }

  ProvedCause joined(const ProvedCause& later) const {
    ProvedCause both = *this;
    for (const Way& way : later.ways) both.add(way);
    both.shrunk.insert(both.shrunk.end(), later.shrunk.begin(), later.shrunk.end());
    both.experiments += later.experiments;
    return both;
  }

  Proof proof() const {
    Proof proof{.experiments = experiments};
    std::vector<Strings> triggers;
    for (const Way& way : ways) {
      triggers.push_back(way.trigger);
      proof.smallest.push_back(way.smallest.id);
    }
    proof.when = either_text(triggers);
    return proof;
  }
};

Strings keys_of_unmet_terms(const Strings& trigger, const Config& config) {
  Strings keys;
  for (const std::string& text : trigger) {
    const Expression term = Expression::parse(text, {});
    if (!term.holds({config})) std::ranges::copy(term.names(), std::back_inserter(keys));
  }
  return keys;
}

class Prover {
 public:
  Prover(Results& results, const std::vector<Case>& cases, RunOptions options, const Host& host)
      : results_(results), cases_(cases), options_(std::move(options)), host_(host) {
    options_.goldens = GoldenMode::kOff;
  }

  bool run(size_t budget, Progress& progress) {
    while (budget > 0) {
      const std::optional<Group> group = next_group();
      if (!group) break;
      progress.notice("Shrinking " + results_.cases[group->example].id);
      ProvedCause cause = shrink(group->example, budget);
      budget -= cause.experiments;
      if (!cause.ways.empty()) {
        add(std::move(cause));
      } else {
        for (const size_t index : group->cases) ++setbacks_[index];
        setbacks_[group->example] = kMostSetbacks;
      }
    }
    return !causes_.empty();
  }

 private:
  // Other configurations have no golden to fail against.
  bool can_shrink(size_t index, int setbacks) const {
    const CaseResult& result = results_.cases[index];
    const Failure failure = leading_failure(result);
    return setbacks_[index] <= setbacks && !is_against_golden(failure) && failure.outside.empty() &&
           case_of(result, cases_) != nullptr;
  }

  // The largest that has no proof, with an example that can be shrunk. One whose example gave no
  // trigger waits for the others: that case may have had their fault too.
  std::optional<Group> next_group() const {
    std::vector<Group> groups = blame(results_);
    std::erase_if(groups, [](const Group& group) { return !group.smallest.empty(); });
    for (int setbacks = 0; setbacks < kMostSetbacks; ++setbacks) {
      const auto is_fit = [&](size_t index) { return can_shrink(index, setbacks); };
      for (Group& group : groups) {
        if (is_fit(group.example)) return group;
        const auto other = std::ranges::find_if(group.cases, is_fit);
        if (other == group.cases.end()) continue;
        group.example = *other;
        return group;
      }
    }
    return std::nullopt;
  }

  Tally tally_of(const Strings& terms, const CaseResult& known) const {
    return tally_where(terms.empty() ? "true" : either_text({terms}), known.trainer,
                       results_.cases);
  }

  // What only the smallest case needs is part of its way, if the run has passes that it explains.
  Strings trigger_of(const Shrinker& shrinker, const CaseResult& known) const {
    Strings terms = shrinker.trigger();
    for (const std::string& term : shrinker.terms_of_smallest()) {
      const size_t passing = tally_of(terms, known).passing;
      terms.push_back(term);
      if (tally_of(terms, known).passing == passing) terms.pop_back();
    }
    return terms;
  }

  // Absent where the run's own cases speak against it: the fault may need a size, or be chance.
  std::optional<Way> way_of(const Shrinker& shrinker, const CaseResult& known) const {
    const Strings trigger = trigger_of(shrinker, known);
    if (shrinker.ran_out() || trigger.empty()) return std::nullopt;
    const Tally tally = tally_of(trigger, known);
    if (tally.passing > tally.failing.size() + 1) return std::nullopt;

    const Case smallest = shrinker.smallest();
    Way way{trigger, option_keys(smallest), run_experiment({smallest}, options_, host_).at(0)};
    if (recurrence_of(known, way.smallest) != Recurrence::kSame) return std::nullopt;
    std::erase_if(way.keys,
                  [&](const std::string& key) { return simpler_values(smallest, key).empty(); });
    return way;
  }

  // Has no way if the shrinking gave none.
  ProvedCause shrink(size_t index, size_t budget) const {
    const CaseResult& known = results_.cases[index];
    const auto oracle = [&](const std::vector<Case>& tried) {
      return recurrences_of(known, tried, options_, host_);
    };
    Shrinker shrinker(*case_of(known, cases_), oracle, budget);
    ProvedCause cause{.shrunk = {index}};
    // Simplifying can slide to another way than the case's own: from `kv_heads == 2` to 1.
    Strings kept;
    for (int pass = 0; pass < 2 && (pass == 0 || !kept.empty()); ++pass) {
      shrinker.find_trigger(kept);
      std::optional<Way> way = way_of(shrinker, known);
      if (!way) break;
      kept = keys_of_unmet_terms(way->trigger, known.config);
      cause.add(*std::move(way));
    }
    cause.experiments = shrinker.experiments();
    return cause;
  }

  void add(ProvedCause cause) {
    std::erase_if(causes_, [&](const ProvedCause& known) {
      if (!known.shares_a_fault_with(cause)) return false;
      cause = known.joined(cause);
      return true;
    });
    for (const size_t index : cause.shrunk) add_proof(results_.cases[index], cause.proof());
    causes_.push_back(std::move(cause));
  }

  Results& results_;
  const std::vector<Case>& cases_;
  RunOptions options_;
  const Host& host_;
  std::vector<ProvedCause> causes_;
  // For each case, how often its group was shrunk in vain.
  std::vector<int> setbacks_ = std::vector<int>(results_.cases.size());
};

}  // namespace

bool prove_causes(Results& results, const std::vector<Case>& cases, size_t budget,
                  const RunOptions& options, const Host& host, Progress& progress) {
  return Prover(results, cases, options, host).run(budget, progress);
}

}  // namespace fp8check
