#include <fmt/format.h>

#include "harness/cases/expression.h"
#include "harness/cases/expression_term.h"

namespace fp8check {
namespace {

class NameChecker {
 public:
  NameChecker(const Expression& whole, const KeyTable& keys) : whole_(whole), keys_(keys) {}

  void check(const Term& term) const {
    if (key_of(term) != nullptr) return;
    const std::vector<Term>& operands = term.operands;
    if (term.kind == Term::Kind::kName && !parse_switch(term.word)) {
      refuse(fmt::format("unknown key `{}`", term.word), suggest(term.word, keys_.names()));
    } else if (term.kind == Term::Kind::kEqual || term.kind == Term::Kind::kIn ||
               term.kind == Term::Kind::kHas) {
      for (size_t i = 1; i < operands.size(); ++i) check_comparison(operands[0], operands[i]);
    } else {
      for (size_t i = 0; i < operands.size(); ++i) {
        const bool branch = term.kind == Term::Kind::kIf && i > 0;  // may be a bare word
        if (!branch || operands[i].kind != Term::Kind::kName) check(operands[i]);
      }
    }
  }

 private:
  [[noreturn]] void refuse(const std::string& cause, const std::string& remedy) const {
    throw InputError(whole_.where(), fmt::format("in `{}`: {}", whole_.text(), cause), remedy);
  }

  const Key* key_of(const Term& term) const {
    return term.kind == Term::Kind::kLiteral ? nullptr : keys_.find(term.word);
  }

  void check_comparison(const Term& left, const Term& right) const {
    if (key_of(left) == nullptr && key_of(right) != nullptr) return check_comparison(right, left);
    check(left);
    const Key* key = key_of(left);
    const bool numeric = key == nullptr
                             ? left.kind != Term::Kind::kIf
                             : key->type == Key::Type::kBool || key->type == Key::Type::kInt ||
                                   key->type == Key::Type::kFloat;
    if (numeric || !right.is_word()) return check(right);
    if (key == nullptr || !key->has_choices() || key->spelled(right.word)) return;
    if (const Key* rival = key_of(right); rival != nullptr && rival->has_choices()) return;
    refuse(fmt::format("`{}` is never `{}`", key->name, right.word),
           suggest(right.word, key->values));
  }

  const Expression& whole_;
  const KeyTable& keys_;
};

}  // namespace

void check_term(const Term& term, const Expression& whole, const KeyTable& keys) {
  NameChecker(whole, keys).check(term);
}

}  // namespace fp8check
