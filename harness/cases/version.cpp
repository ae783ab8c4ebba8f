#include "harness/cases/version.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <tuple>

#include "harness/base/text.h"

namespace fp8check {
namespace {

std::optional<int64_t> take_digits(std::string_view& rest) {
  const size_t length = std::min(rest.find_first_not_of("0123456789"), rest.size());
  const auto number = parse_integer(rest.substr(0, length));
  if (number) rest.remove_prefix(length);
  return number;
}

std::string_view after_separator(std::string_view text) {
  return text.find_first_of("._-") == 0 ? text.substr(1) : text;
}

// The number of a segment such as ".dev3", where one of `labels` comes next; "dev" alone is 0.
std::optional<int64_t> take_segment(std::string_view& rest,
                                    std::initializer_list<std::string_view> labels) {
  for (const std::string_view label : labels) {
    if (!after_separator(rest).starts_with(label)) continue;
    rest = after_separator(rest).substr(label.size());
    std::string_view digits = after_separator(rest);
    const auto number = take_digits(digits);
    if (number) rest = digits;
    return number.value_or(0);
  }
  return std::nullopt;
}

std::vector<int64_t> padded(std::vector<int64_t> release, size_t length) {
  release.resize(length);
  return release;
}

bool starts_with_release(const Version& candidate, const Version& prefix, size_t length) {
  return candidate.epoch == prefix.epoch &&
         padded(candidate.release, length) == padded(prefix.release, length);
}

}  // namespace

std::optional<Version> Version::parse(std::string_view text) {
  const std::string lowered = lower(trim(text));
  std::string_view rest = lowered;
  Version version;
  if (rest.starts_with('v')) rest.remove_prefix(1);
  if (const size_t plus = rest.find('+'); plus != std::string_view::npos) {
    version.local = rest.substr(plus + 1);
    rest = rest.substr(0, plus);
  }
  auto number = take_digits(rest);
  if (number && rest.starts_with('!')) {
    version.epoch = *number;
    rest.remove_prefix(1);
    number = take_digits(rest);
  }
  while (number) {
    version.release.push_back(*number);
    std::string_view next = rest.substr(rest.starts_with('.') ? 1 : rest.size());
    number = take_digits(next);
    if (number) rest = next;
  }
  if (const auto alpha = take_segment(rest, {"alpha", "a"})) {
    version.pre = {0, *alpha};
  } else if (const auto beta = take_segment(rest, {"beta", "b"})) {
    version.pre = {1, *beta};
  } else if (const auto candidate = take_segment(rest, {"preview", "pre", "rc", "c"})) {
    version.pre = {2, *candidate};
  }
  version.post = take_segment(rest, {"post", "rev", "r"});
  if (!version.post && rest.starts_with('-')) {  // 1.0-1 is 1.0.post1
    std::string_view digits = rest.substr(1);
    version.post = take_digits(digits);
    if (version.post) rest = digits;
  }
  version.dev = take_segment(rest, {"dev"});
  if (version.release.empty() || !rest.empty()) return std::nullopt;
  return version;
}

std::strong_ordering compare_versions(const Version& a, const Version& b) {
  const size_t length = std::max(a.release.size(), b.release.size());
  const auto rank = [length](const Version& v) {
    // 1.0.dev0 < 1.0a0 < 1.0 < 1.0.post0
    const std::array<int64_t, 2> no_pre{v.dev && !v.post ? -1 : 3, 0};
    return std::tuple(v.epoch, padded(v.release, length), v.pre.value_or(no_pre),
                      v.post.value_or(-1), v.dev.value_or(std::numeric_limits<int64_t>::max()));
  };
  return rank(a) <=> rank(b);
}

VersionRange VersionRange::parse(const std::string& text, const Location& where) {
  VersionRange range;
  range.text_ = trim(text);
  if (range.text_.empty() || range.text_ == "*") return range;
  for (const std::string& part : split(text, ',')) {
    const std::string_view written = trim(part);
    const size_t split_at = std::min(written.find_first_not_of("<>=!~"), written.size());
    Clause clause{.relation = split_at == 0 ? "==" : std::string(written.substr(0, split_at)),
                  .written = std::string(trim(written.substr(split_at)))};
    clause.wildcard = clause.written.ends_with(".*");
    const auto version =
        Version::parse(clause.written.substr(0, clause.written.size() - (clause.wildcard ? 2 : 0)));
    const Strings relations =
        clause.wildcard ? Strings{"==", "!="} : Strings{"==", "!=", "<", "<=", ">", ">=", "~="};
    const bool valid = version && is_in(clause.relation, relations) &&
                       (clause.relation != "~=" || version->release.size() > 1);
    if (!valid && clause.relation != "===") {
      throw InputError(where, fmt::format("`{}` is no version range", written),
                       "write it as pip does, such as \">=1.10,<2\"");
    }
    clause.version = version.value_or(Version{});
    range.clauses_.push_back(std::move(clause));
  }
  return range;
}

bool VersionRange::Clause::admits(const Version& candidate) const {
  const auto order = compare_versions(candidate, version);
  const size_t length = version.release.size();
  if (relation == "==" || relation == "!=") {
    const bool same =
        wildcard ? starts_with_release(candidate, version, length)
                 : std::is_eq(order) && (version.local.empty() || version.local == candidate.local);
    return same == (relation == "==");
  }
  if (relation == ">=") return std::is_gteq(order);
  if (relation == "<=") return std::is_lteq(order);
  if (relation == "~=")
    return std::is_gteq(order) && starts_with_release(candidate, version, length - 1);
  // <2 leaves out 2.0.dev0, and >2 leaves out 2.0.post1.
  const bool same_release =
      starts_with_release(candidate, version, std::max(length, candidate.release.size()));
  if (relation == "<") {
    return std::is_lt(order) &&
           !(same_release && (candidate.pre || candidate.dev) && !version.pre && !version.dev);
  }
  return std::is_gt(order) && !(same_release && candidate.post && !version.post);
}

bool VersionRange::contains(std::string_view installed) const {
  const auto version = Version::parse(installed);
  return std::all_of(clauses_.begin(), clauses_.end(), [&](const Clause& clause) {
    if (clause.relation == "===") return lower(clause.written) == lower(installed);
    return version && clause.admits(*version);
  });
}

}  // namespace fp8check
