#include "harness/cases/expression.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "harness/cases/expression_term.h"

namespace fp8check {
namespace {

constexpr double kLargestWhole = 9e15;  // doubles hold every integer up to here

std::optional<bool> switch_of(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number()) return value != 0;
  return value.is_string() ? parse_switch(value.get_ref<const std::string&>()) : std::nullopt;
}

// A null stands for a key that a lenient scope lacks; it spreads, and equals nothing.
class Evaluator {
 public:
  Evaluator(const Expression& expression, const Scope& scope)
      : expression_(expression), scope_(scope) {}

  bool holds(const Term& term) const {
    const Json result = value(term);
    return switch_of(result).value_or(!result.empty() && !value_text(result).empty());
  }

  Json value(const Term& term) const {
    const std::vector<Term>& operands = term.operands;
    switch (term.kind) {
      case Term::Kind::kLiteral:
        return term.literal;
      case Term::Kind::kName:
        return named(term.word);
      case Term::Kind::kNot:
        return !holds(operands[0]);
      case Term::Kind::kAnd:
        return holds(operands[0]) && holds(operands[1]);
      case Term::Kind::kOr:
        return holds(operands[0]) || holds(operands[1]);
      case Term::Kind::kEqual:
      case Term::Kind::kIn:
        return std::any_of(operands.begin() + 1, operands.end(),
                           [&](const Term& other) { return equal(operands[0], other); });
      case Term::Kind::kLess:
        return number(operands[0]) < number(operands[1]);
      case Term::Kind::kLessOrEqual:
        return number(operands[0]) <= number(operands[1]);
      case Term::Kind::kHas:
        return has(value(operands[0]), operands[1].word);
      case Term::Kind::kArithmetic:
        return key_value(term) != nullptr ? *key_value(term) : from_number(arithmetic(term));
      case Term::Kind::kMin:
      case Term::Kind::kMax:
        return from_number(extreme(term));
      case Term::Kind::kIf:
        return value_or_word(operands[holds(operands[0]) ? 1 : 2]);
      case Term::Kind::kLargestNumber:
        return largest_number(value_text(value(operands[0])));
    }
    return nullptr;
  }

  [[noreturn]] void refuse(const std::string& cause, const std::string& remedy) const {
    throw InputError(expression_.where(), fmt::format("in `{}`: {}", expression_.text(), cause),
                     remedy);
  }

 private:
  const Json* key_value(const Term& term) const {
    return term.word.empty() || term.kind == Term::Kind::kLiteral ? nullptr
                                                                  : scope_.find(term.word);
  }

  Json named(const std::string& name) const {
    if (const Json* found = scope_.find(name)) return *found;
    if (const auto literal = parse_switch(name)) return *literal;
    if (scope_.lenient) return nullptr;
    refuse(fmt::format("`{}` has no value", name), "set it in the case's `config`");
  }

  Json value_or_word(const Term& term) const {
    const bool bare = term.kind == Term::Kind::kName && key_value(term) == nullptr;
    return bare && !parse_switch(term.word) ? Json(term.word) : value(term);
  }

  bool equal(const Term& left, const Term& right) const {
    const bool swapped = key_value(left) == nullptr && key_value(right) != nullptr;
    const Term& subject = swapped ? right : left;
    const Term& other = swapped ? left : right;
    const Json ours = value(subject);
    if (ours.is_null()) return false;
    if (ours.is_string() && other.is_word()) {
      const Key* key = scope_.keys != nullptr ? scope_.keys->find(subject.word) : nullptr;
      if (key != nullptr && key->has_choices()) {
        if (const auto choice = key->spelled(other.word)) return ours == *choice;
      }
      const Json* rival = key_value(other);
      if (rival == nullptr || !rival->is_string()) {
        return ours == other.word ||
               (switch_of(ours) && switch_of(ours) == parse_switch(other.word));
      }
    }
    const Json theirs = value_or_word(other);
    if (!ours.is_boolean() && !theirs.is_boolean()) return ours == theirs;
    return switch_of(ours) == switch_of(theirs);
  }

  static bool has(const Json& flags, const std::string& flag) {
    if (const auto all = switch_of(flags)) return *all;
    if (flags.is_array()) {
      return std::any_of(flags.begin(), flags.end(),
                         [&](const Json& item) { return value_text(item) == flag; });
    }
    const Strings given = split(value_text(flags), '+');
    return is_in(flag, given);
  }

  static int64_t largest_number(std::string text) {
    std::ranges::replace(text, '+', '.');
    int64_t largest = -1;
    for (const std::string& part : split(text, '.'))
      largest = std::max(largest, parse_integer(part).value_or(-1));
    return largest;
  }

  double number(const Term& term) const {
    const Json result = value(term);
    if (result.is_number()) return result.get<double>();
    if (result.is_boolean()) return result.get<bool>() ? 1 : 0;
    if (result.is_null()) return std::nan("");
    if (const auto quoted = parse_real(value_text(result))) return *quoted;
    if (scope_.lenient) return std::nan("");
    refuse(fmt::format("`{}` is no number", value_text(result)), "compare words with `==` or `!=`");
  }

  static Json from_number(double number) {
    if (std::isnan(number)) return nullptr;
    const bool whole = number == std::floor(number) && std::abs(number) < kLargestWhole;
    return whole ? Json(static_cast<int64_t>(number)) : Json(number);
  }

  double arithmetic(const Term& term) const {
    const double left = number(term.operands[0]);
    const double right = number(term.operands[1]);
    if (term.operation == '+') return left + right;
    if (term.operation == '-') return left - right;
    if (term.operation == '*') return left * right;
    if (right == 0) refuse("division by zero", "guard it, as in `x > 0 and y % x == 0`");
    if (term.operation == '/') return left / right;
    const double quotient = std::floor(left / right);
    return term.operation == 'f' ? quotient : left - quotient * right;
  }

  double extreme(const Term& term) const {
    double best = number(term.operands[0]);
    for (const Term& operand : term.operands) {
      const double next = number(operand);
      best = term.kind == Term::Kind::kMin ? std::min(best, next) : std::max(best, next);
    }
    return best;
  }

  const Expression& expression_;
  const Scope& scope_;
};

}  // namespace

void collect_names(const Term& term, std::set<std::string>& names) {
  if (term.kind != Term::Kind::kLiteral && !term.word.empty()) names.insert(term.word);
  for (const Term& operand : term.operands) collect_names(operand, names);
}

Json evaluate_term(const Term& term, const Expression& whole, const Scope& scope) {
  return Evaluator(whole, scope).value(term);
}

const Json* Scope::find(const std::string& name) const {
  for (const Config* layer : {&config, context}) {
    if (layer == nullptr) continue;
    if (const auto found = layer->find(name); found != layer->end()) return &*found;
  }
  return nullptr;
}

Expression Expression::parse(const std::string& text, const Location& where) {
  Expression expression;
  expression.root_ = std::make_shared<const Term>(parse_term(text, where));
  expression.text_ = trim(text);
  expression.where_ = where;
  return expression;
}

Expression Expression::condition_of(const Node& owner) {
  const Node* when = owner.is_map() ? owner.find("when") : nullptr;
  return when != nullptr ? parse(*when) : Expression();
}

Json Expression::evaluate(const Scope& scope) const {
  return absent() ? Json(true) : Evaluator(*this, scope).value(*root_);
}

bool Expression::holds(const Scope& scope) const {
  return absent() || Evaluator(*this, scope).holds(*root_);
}

int64_t Expression::integer(const Scope& scope) const {
  const Json result = evaluate(scope);
  if (result.is_number_integer()) return result.get<int64_t>();
  if (const auto quoted = parse_integer(value_text(result))) return *quoted;
  Evaluator(*this, scope)
      .refuse(fmt::format("the result, {}, is no whole number", value_text(result)),
              "divide with `//`, and use keys that hold whole numbers");
}

std::set<std::string> Expression::names() const {
  std::set<std::string> result;
  if (!absent()) collect_names(*root_, result);
  return result;
}

void Expression::check(const KeyTable& keys) const {
  if (!absent()) check_term(*root_, *this, keys);
}

}  // namespace fp8check
