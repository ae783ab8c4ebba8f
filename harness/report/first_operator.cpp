#include "harness/report/first_operator.h"

#include <fmt/ranges.h>

#include <array>

namespace fp8check {
namespace {

constexpr const char* kFirstOperatorField = "first_operator";

struct SiteWords {
  const char* name;
  const char* headline;
};

// In the order of FirstOperator::Site.
constexpr std::array<SiteWords, 11> kSiteWords{{
    {"none", ""},
    {"module", "{module}, {pass}"},
    {"between", "{module}, {pass}, in its own code between two modules"},
    {"cast", "{module}, {pass}, where it casts or scales an operand"},
    {"input", "what the trainer gives to {module}"},
    {"saved", "the activation that was saved to recompute {module}"},
    {"pipeline", "the pipeline's send to the stage of {module}, {pass}"},
    {"loss", "the loss, {pass}"},
    {"weight_gradient", "{module}, {pass}, or the reduction of its gradient"},
    {"reduction", "the gradient reduction of {module}, after the {pass} pass"},
    {"state", "what sets the state of {module}: a load, an update or its start"},
}};

std::string ranks_text(const std::set<int>& ranks) {
  constexpr size_t kMostRanksNamed = 4;
  if (ranks.size() > kMostRanksNamed)
    return fmt::format("{} ranks, from rank {} on", ranks.size(), *ranks.begin());
  return fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", fmt::join(ranks, ", "));
}

}  // namespace

void FirstOperator::store_in(Json& evidence) const {
  const SiteWords& words = kSiteWords.at(static_cast<size_t>(site));
  Strings text = lines;
  Json json{{"site", words.name}, {"step", step}};
  if (site != Site::kNone) {
    text.insert(text.begin(), fmt::format(fmt::runtime(words.headline),
                                          fmt::arg("module", module.empty() ? "the model" : module),
                                          fmt::arg("pass", pass)));
    text[0] += fmt::format("; step {}{}", step, ranks.empty() ? "" : ", " + ranks_text(ranks));
    json.update({{"pass", pass}, {"ranks", ranks}});
    if (site != Site::kLoss) json["module"] = printable(module);
  }
  if (!against.empty()) json["against"] = against;
  if (!called_at.empty()) {
    json["called_at"] = printable(called_at);
    const bool is_before = site == Site::kBetween || site == Site::kInput;
    text.push_back((is_before ? "next to the call at " : "called at ") + called_at);
  }
  if (!defined_at.empty()) {
    json["defined_at"] = printable(defined_at);
    text.push_back("its forward is at " + defined_at);
  }
  json["text"] = printable(join(text, "\n"));
  evidence[kFirstOperatorField] = std::move(json);
}

std::string first_operator_text(const CaseResult& result) {
  const Json::json_pointer text(fmt::format("/{}/text", kFirstOperatorField));
  const Json& evidence = result.verdict.evidence;
  return evidence.contains(text) && evidence[text].is_string() ? evidence[text].get<std::string>()
                                                               : "";
}

}  // namespace fp8check
