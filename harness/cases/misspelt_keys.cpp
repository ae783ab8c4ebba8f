// Where a manifest declares no keys, any name is a key, so a misspelt one is found by its effect.
#include <fmt/format.h>

#include <algorithm>

#include "harness/cases/case_file.h"

namespace fp8check {
namespace {

bool is_declared(const CaseFile& file, const std::string& key) {
  const Key* known = file.keys.find(key);
  return known != nullptr && known->type != Key::Type::kUndeclared;
}

void find_misspelt_harness_keys(const CaseFile& file, Problems& problems) {
  const std::set<std::string> used = file.trainer.names();
  for (const auto& [key, declaration] : file.keys.keys) {
    if (is_declared(file, key) || used.contains(key) || is_in(key, harness_keys())) continue;
    const auto meant = nearest(key, {"steps", "numerics", "capture"});
    if (!meant) continue;
    problems.add(file.places.contains(key) ? file.places.at(key) : Location{key + "="},
                 fmt::format("nothing in the manifest uses `{}`", key),
                 fmt::format("did you mean `{}`? If `{}` is your trainer's own, declare it under "
                             "`keys` in the manifest",
                             *meant, key));
  }
}

// The one of `keys` that someone who wrote `written` may have meant.
std::optional<std::string> look_alike(const std::string& written, const Strings& keys) {
  const std::string axis = parallel_axis_named(written);
  for (const std::string& key : keys) {
    if (lower(key) == lower(written) || (!axis.empty() && parallel_axis_named(key) == axis))
      return key;
  }
  // `cp` and `ep` look alike, and are two axes.
  return axis.empty() && written.size() > 2 ? nearest(written, keys) : std::nullopt;
}

// A manifest that several files share resets keys that some of them lack, and one that is written
// inline may list parallel axes in reserve.
void find_idle_resets(const CaseFile& file, const std::string& role,
                      const std::vector<ResetRule>& rules, Problems& problems) {
  Strings never_reset;
  for (const auto& [key, where] : file.places) {
    if (!is_in(key, harness_keys()) && file.trainer.rules_that_reset(key).empty())
      never_reset.push_back(key);
  }
  const auto is_known = [&](const std::string& key) { return file.keys.find(key) != nullptr; };
  const bool resets_any = std::ranges::any_of(
      rules, [&](const ResetRule& rule) { return std::ranges::any_of(rule.set.keys(), is_known); });
  const bool leaves_axis =
      std::ranges::any_of(never_reset, [&](const std::string& key) { return file.varies(key); });
  for (const ResetRule& rule : rules) {
    for (const std::string& key : rule.set.keys()) {
      if (is_known(key)) continue;
      const auto meant = look_alike(key, never_reset);
      const bool is_inline = rule.where.file == file.matrix.file;
      const bool is_reserve = !parallel_axis_named(key).empty();
      if (!meant && !(is_inline && !is_reserve && (leaves_axis || !resets_any))) continue;
      problems.add(rule.set.place_of(key),
                   fmt::format("`{}` resets `{}`, which no case of {} has", role, key,
                               display_path(file.path)),
                   meant ? fmt::format("did you mean `{}`?", *meant)
                         : fmt::format("set `{}` in the case file, or remove it here", key));
    }
  }
}

}  // namespace

void refuse_misspelt_keys(const CaseFile& file) {
  Problems problems;
  find_misspelt_harness_keys(file, problems);
  find_idle_resets(file, "baseline", file.trainer.baseline, problems);
  find_idle_resets(file, "twin", file.trainer.twin, problems);
  problems.throw_if_any();
}

}  // namespace fp8check
