#include "harness/cases/expectations/core_mapping.h"

#include "harness/cases/expectations/field_table.h"

namespace fp8check {
namespace {

void read_obstacles(const Node& node, CoreMapping& mapping) {
  for (const Node& item : node.items()) {
    item.allow_only({"key"}, "an entry of `cannot`");
    mapping.obstacles.push_back(item.at("key").scalar());
  }
}

void read_name_rules(const Node& node, CoreMapping& mapping) {
  for (const Node& item : node.items()) {
    item.allow_only({"pattern", "core"}, "an entry of `names`");
    const Node& pattern = item.at("pattern");
    mapping.names.push_back({Regex(pattern.scalar(), pattern.where), item.at("core").scalar()});
  }
}

constexpr FieldRow<CoreMapping> kMappingFields[]{
    {"cannot", read_obstacles},
    {"config", [](const Node& node, auto& mapping) { mapping.config = node; }},
    {"names", read_name_rules},
};

}  // namespace

std::optional<std::string> CoreMapping::core_name(const std::string& name) const {
  for (const Name& rule : names) {
    const auto groups = rule.pattern.search(name);
    if (!groups) continue;
    std::string result = rule.core;
    for (const auto& [group, text] : *groups) replace_all(result, "<" + group + ">", text);
    return result;
  }
  return std::nullopt;
}

std::optional<CoreMapping> parse_core_mapping(const Node& node) {
  if (node.is_null()) return std::nullopt;
  CoreMapping mapping{.where = node.where};
  Problems problems;
  read_fields<CoreMapping>(node, kMappingFields, "`reference`", mapping, problems);
  problems.throw_if_any();
  return mapping;
}

}  // namespace fp8check
