// What a whole run came to. Each report shows these same findings in its own format.
#pragma once

#include <string>
#include <vector>

#include "harness/report/blame.h"
#include "harness/report/results.h"

namespace fp8check {

// Something that a reader must know and that is no cause of failure: a heading, and its instances.
struct Remark {
  std::string title;
  Strings items;
  bool fails_run = false;
  bool is_fact = false;  // no warning: it is shown whole, and gives no annotation
};

struct Overview {
  const Results& results;
  Path folder;  // that the paths in `results` start from
  std::vector<Group> groups;
  std::string word;      // "PASSED", "FAILED", "INTERRUPTED"...
  std::string headline;  // "FAILED 12 of 96, one cause"
  Strings facts;         // outcomes, device and transport, and time
  std::vector<Remark> remarks;
};

Overview overview_of(const Results& results, const Path& folder);
// Everything beside the causes of failure that a reader must know.
std::vector<Remark> remarks_on(const Results& results);

// The condition, or words for the lack of one.
std::string group_title(const Overview& overview, const Group& group);
// "all 12 such cases fail, none of the other 84"
std::string group_counts(const Overview& overview, const Group& group);
// Where cases of the group lead with another check than its example: "3 cases first in replicas".
Strings other_symptoms(const Overview& overview, const Group& group);
// The command that shrinks a group's example.
std::string shrink_command(const CaseResult& result);

}  // namespace fp8check
