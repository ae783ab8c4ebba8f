// The self-contained page. Its script draws everything from the data that is embedded here.
#include <fmt/format.h>

#include <algorithm>

#include "harness/report/artifact.h"
#include "harness/report/findings.h"
#include "harness/report/formats.h"
#include "harness/report/page/assets.h"

namespace fp8check {
namespace {

constexpr size_t kLogBytesOfFailure = 32 << 10U;
constexpr size_t kLogBytesOfPass = 2 << 10U;
constexpr size_t kLogBytesOnPage = 8 << 20U;

// The ends of the logs, by path, for as many cases as fit: examples, then failures, then the rest.
Json logs_for_page(const Overview& overview) {
  std::vector<const CaseResult*> order;
  for (const Group& group : overview.groups)
    order.push_back(&overview.results.cases[group.example]);
  for (const auto* runs : {&overview.results.support, &overview.results.cases}) {
    for (const CaseResult& result : *runs) order.push_back(&result);
  }
  const auto failed = [](const CaseResult* result) { return result->outcome == Outcome::kFail; };
  std::stable_partition(order.begin(), order.end(), failed);

  Json logs = Json::object();
  size_t total = 0;
  for (const CaseResult* result : order) {
    const size_t limit = failed(result) ? kLogBytesOfFailure : kLogBytesOfPass;
    for (const std::string& log : logs_of(*result)) {
      if (total > kLogBytesOnPage) return logs;
      const std::optional<Path> path = file_inside(overview.folder, log);
      if (!path || logs.contains(log)) continue;
      const std::string tail = read_tail(*path, limit);
      logs[log] = (tail.size() == limit ? "[the start is left out]\n" : "") + printable(tail);
      total += tail.size();
    }
  }
  return logs;
}

// What the other reports say in words, so that the script need not word it again.
Json wording_for_page(const Overview& overview) {
  Json page = {{"passed", exit_code(overview.results) == kExitPassed},
               {"facts", overview.facts},
               {"groups", Json::array()},
               {"remarks", Json::array()},
               {"cases", Json::array()},
               {"logs", logs_for_page(overview)}};
  for (const Group& group : overview.groups) {
    page["groups"].push_back({{"title", group_title(overview, group)},
                              {"counts", group_counts(overview, group)},
                              {"symptoms", other_symptoms(overview, group)},
                              {"shrink", shrink_command(overview.results.cases[group.example])}});
  }
  for (const Remark& remark : overview.remarks) {
    page["remarks"].push_back({{"title", remark.title},
                               {"items", remark.items},
                               {"fails", remark.fails_run},
                               {"fact", remark.is_fact}});
  }
  for (const auto* runs : {&overview.results.cases, &overview.results.support}) {
    for (const CaseResult& result : *runs) {
      page["cases"].push_back({case_name(result), case_summary(result), is_blocked(result)});
    }
  }
  return page;
}

}  // namespace

std::string page_html(const Overview& overview) {
  std::string data = R"({"page": )" + dump_json(wording_for_page(overview));
  data.append(R"(, "results": )").append(results_text(overview.results, overview.groups)) += '}';
  // Only `<` can end a script element, and in JSON it stands only inside strings.
  replace_all(data, "<", "\\u003c");
  const PageAssets assets = page_assets();
  return fmt::format(fmt::runtime(assets.html), fmt::arg("title", markup_line(overview.headline)),
                     fmt::arg("style", assets.style), fmt::arg("script", assets.script),
                     fmt::arg("data", data));
}

}  // namespace fp8check
