// YAML as a tree that knows where each node stands. Anchors and `<<` merges are resolved.
#pragma once

#include <string>
#include <vector>

#include "harness/base/error.h"
#include "harness/base/json.h"
#include "harness/base/text.h"

namespace fp8check {

struct Node {
  enum class Kind { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  Location where;
  std::string text;            // of a scalar
  bool quoted = false;         // a quoted scalar is a string, unless a declared type says otherwise
  std::vector<Node> children;  // of a list or a mapping, in the file's order
  std::string key;             // under which a mapping holds this node
  Location key_where;

  bool is_null() const { return kind == Kind::kNull; }
  bool is_scalar() const { return kind == Kind::kScalar; }
  bool is_list() const { return kind == Kind::kList; }
  bool is_map() const { return kind == Kind::kMap; }

  // The mapping's value for `name`; nullptr if it is absent or empty.
  const Node* find(std::string_view name) const;

  // These throw InputError for a node of another kind.
  const Node& at(std::string_view name) const;
  const std::string& scalar() const;
  bool as_switch() const;
  int64_t as_integer() const;
  double as_real() const;
  const std::vector<Node>& entries() const;
  // The items of a list; any other node is a list of one, and an empty node a list of none.
  std::vector<Node> items() const;
  Strings scalars() const;
  // Refuses all keys of a mapping that are not in `allowed`, naming the nearest.
  void allow_only(const Strings& allowed, std::string_view owner) const;

  // By YAML 1.2's core schema: `off` is a string, `1e-3` a number.
  Json to_json() const;
};

enum class DuplicateKeys { kRefuse, kLastWins };

Node parse_yaml(const std::string& text, const std::string& file,
                DuplicateKeys duplicates = DuplicateKeys::kRefuse);
Node read_yaml(const Path& path, DuplicateKeys duplicates = DuplicateKeys::kRefuse);

// A plain scalar that was typed on the command line.
Node scalar_node(std::string text, Location where);

}  // namespace fp8check
