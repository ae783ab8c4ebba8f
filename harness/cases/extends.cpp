#include "harness/cases/extends.h"

#include <algorithm>
#include <array>

#include "harness/cases/discovery.h"

namespace fp8check {
namespace {

// All other fields replace the inherited ones.
constexpr std::array<std::string_view, 4> kMergedByName{"keys", "maps", "env", "features"};
constexpr std::array<std::string_view, 6> kAppended{"args",     "invalid", "requires",
                                                    "baseline", "twin",    "recipe"};

Node& entry_named(Node& mapping, const std::string& name) {
  const auto found = std::ranges::find(mapping.children, name, &Node::key);
  return found != mapping.children.end() ? *found : mapping.children.emplace_back();
}

Node combined(Node inherited, const Node& own) {
  if (is_in(own.key, kMergedByName) && inherited.is_map() && own.is_map()) {
    for (const Node& entry : own.entries()) entry_named(inherited, entry.key) = entry;
    return inherited;
  }
  Node result = own;
  if (is_in(own.key, kAppended)) {
    result.kind = Node::Kind::kList;
    result.children = inherited.items();
    std::ranges::copy(own.items(), std::back_inserter(result.children));
  }
  return result;
}

}  // namespace

Node with_inherited(Node manifest, const Path& path, const Path& home) {
  std::vector<Path> chain{std::filesystem::weakly_canonical(path)};
  while (const Node* extends = manifest.find("extends")) {
    const Path next =
        std::filesystem::weakly_canonical(find_manifest(*extends, chain.back(), home));
    if (is_in(next, chain)) {
      throw InputError(extends->where, "this manifest extends itself",
                       "rename it, or give the path of the manifest that it is to extend");
    }
    chain.push_back(next);
    Node base = read_yaml(next);
    if (!is_manifest(base)) {
      throw InputError(extends->where, display_path(next) + " is no trainer's manifest",
                       "name a file that has a `command`");
    }
    // Another trainer's goldens are not this one's.
    std::erase_if(base.children, [](const Node& field) { return field.key == "name"; });
    for (const Node& field : manifest.entries()) {
      if (field.key == "extends") continue;
      Node& slot = entry_named(base, field.key);
      slot = combined(slot, field);
    }
    base.where = manifest.where;
    manifest = std::move(base);
  }
  // Every file's `args` follow whichever `command` is left.
  if (manifest.find("args") != nullptr && manifest.find("command") != nullptr) {
    Node& command = entry_named(manifest, "command");
    command = combined(command, manifest.at("args"));
    command.key = "command";
    std::erase_if(manifest.children, [](const Node& field) { return field.key == "args"; });
  }
  return manifest;
}

}  // namespace fp8check
