#include "harness/report/blame/proofs.h"

#include <algorithm>

#include "harness/cases/expression.h"
#include "harness/report/findings.h"

namespace fp8check {
namespace {

// Evidence is free-form in results.json, so a proof that cannot be read counts as none.
std::optional<Group> group_of_proof(const std::vector<CaseResult>& cases, size_t shrunk) {
  const CaseResult& example = cases[shrunk];
  if (!is_blamed(example) || !example.verdict.evidence.contains("proof")) return std::nullopt;
  try {
    const Json& proof = example.verdict.evidence["proof"];
    const Tally tally = tally_where(proof.at("when"), example.trainer, cases);
    const size_t passed = std::ranges::count_if(cases, has_passed);
    return Group{.when = proof.at("when"),
                 .cases = tally.failing,
                 .example = shrunk,
                 .passing = tally.passing,
                 .other_passing = passed - tally.passing,
                 .signature = leading_failure(example).signature,
                 .neighbours = proof.at("experiments"),
                 .smallest = proof.at("smallest")};
  } catch (const Json::exception&) {
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

}  // namespace

void add_proof(CaseResult& shrunk, const Proof& proof) {
  shrunk.verdict.evidence["proof"] = {
      {"when", proof.when}, {"smallest", proof.smallest}, {"experiments", proof.experiments}};
}

Tally tally_where(const std::string& when, const std::string& trainer,
                  const std::vector<CaseResult>& cases) {
  const Expression condition = Expression::parse(when, {});
  Tally tally;
  for (size_t i = 0; i < cases.size(); ++i) {
    const CaseResult& each = cases[i];
    if (each.trainer != trainer || !condition.holds({.config = each.config, .lenient = true}))
      continue;
    if (is_blamed(each)) tally.failing.push_back(i);
    if (has_passed(each)) ++tally.passing;
  }
  return tally;
}

std::vector<Group> proved_groups(const std::vector<CaseResult>& cases) {
  std::vector<Group> groups;
  for (size_t i = 0; i < cases.size(); ++i) {
    std::optional<Group> own = group_of_proof(cases, i);
    if (!own) continue;
    // Each shard proves a fault by itself, and not always in the same words.
    auto group = std::ranges::find_if(groups, [&](const Group& known) {
      return cases[known.example].trainer == cases[i].trainer &&
             (known.when == own->when || (!known.cases.empty() && known.cases == own->cases));
    });
    if (group == groups.end()) group = groups.insert(group, *std::move(own));
    if (!is_in(i, group->cases)) group->cases.insert(std::ranges::upper_bound(group->cases, i), i);
  }
  return groups;
}

}  // namespace fp8check
