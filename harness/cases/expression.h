// The expression language of `exclude`, `expect`, --filter and manifests; see docs/cases.md.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "harness/cases/config.h"
#include "harness/cases/keys.h"

namespace fp8check {

struct Term;

// The values that names stand for.
struct Scope {
  const Config& config;
  const Config* context = nullptr;  // `ranks`, `device` and the like; `config` comes first
  const KeyTable* keys = nullptr;   // tells a bare word from a key of the same name
  // For a filter over files with different keys: a missing key equals nothing, and is no error.
  bool lenient = false;

  const Json* find(const std::string& name) const;
};

// The values that a name may still take: one where it is settled, none where they are unknown.
using Candidates = std::function<std::vector<Json>(const std::string& name)>;

class Expression {
 public:
  // Always holds: an absent `when`.
  Expression() = default;

  static Expression parse(const std::string& text, const Location& where);
  static Expression parse(const Node& node) { return parse(node.scalar(), node.where); }
  // The `when` of a mapping, if it has one.
  static Expression condition_of(const Node& owner);

  // These throw InputError for an unknown key, a division by zero or a value of the wrong type.
  Json evaluate(const Scope& scope) const;
  bool holds(const Scope& scope) const;
  int64_t integer(const Scope& scope) const;

  // Whether it holds whichever candidates its names take. False where that cannot be shown.
  bool surely_holds(const Candidates& candidates, const KeyTable& keys) const;

  // Finds unknown keys and values also in the branches that an evaluation would skip.
  void check(const KeyTable& keys) const;
  // Every name that could be a key.
  std::set<std::string> names() const;

  const std::string& text() const { return text_; }
  const Location& where() const { return where_; }
  bool absent() const { return root_ == nullptr; }

 private:
  std::shared_ptr<const Term> root_;
  std::string text_;
  Location where_;
};

}  // namespace fp8check
