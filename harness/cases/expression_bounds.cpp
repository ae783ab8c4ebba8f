// What can be said of an expression while some of its names are open.
#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "harness/cases/expression.h"
#include "harness/cases/expression_term.h"

namespace fp8check {
namespace {

// Of a number, or of a condition as 0 and 1.
struct Interval {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();

  bool is_true() const { return low > 0 || high < 0; }
  bool is_false() const { return low == 0 && high == 0; }
  static Interval truth(bool surely, bool never) { return {surely ? 1.0 : 0.0, never ? 0.0 : 1.0}; }
};

// Evaluates a part with one open name at each of its values, and joins parts by interval
// arithmetic.
class BoundsEvaluator {
 public:
  BoundsEvaluator(const Expression& expression, const Candidates& candidates, const KeyTable& keys)
      : expression_(expression), candidates_(candidates), keys_(keys) {}

  Interval bounds(const Term& term) const {
    const auto is_leaf = [](const Term& each) { return each.operands.empty(); };
    if (std::ranges::all_of(term.operands, is_leaf)) {
      if (const auto tried = by_trying(term)) return *tried;
    }
    std::vector<Interval> parts;
    for (const Term& operand : term.operands) parts.push_back(bounds(operand));
    if (parts.empty()) return {};
    const Interval &a = parts.front(), &b = parts.back();
    switch (term.kind) {
      case Term::Kind::kNot:
        return Interval::truth(a.is_false(), a.is_true());
      case Term::Kind::kAnd:
        return Interval::truth(a.is_true() && b.is_true(), a.is_false() || b.is_false());
      case Term::Kind::kOr:
        return Interval::truth(a.is_true() || b.is_true(), a.is_false() && b.is_false());
      case Term::Kind::kLess:
        return Interval::truth(a.high < b.low, a.low >= b.high);
      case Term::Kind::kLessOrEqual:
        return Interval::truth(a.high <= b.low, a.low > b.high);
      case Term::Kind::kEqual:
      case Term::Kind::kIn:
        return equality(term, parts);
      case Term::Kind::kArithmetic:
        return arithmetic(term.operation, a, b);
      case Term::Kind::kMin:
      case Term::Kind::kMax:
        return extreme(term.kind == Term::Kind::kMin, parts);
      case Term::Kind::kIf:
        if (a.is_true() || a.is_false()) return a.is_true() ? parts[1] : b;
        return {std::min(parts[1].low, b.low), std::max(parts[1].high, b.high)};
      default:
        return {};
    }
  }

 private:
  // Absent where several names are open.
  std::optional<Interval> by_trying(const Term& term) const {
    std::set<std::string> names;
    collect_names(term, names);
    Config config = Config::object();
    std::string open;
    std::vector<Json> values(1);
    for (const std::string& name : names) {
      std::vector<Json> own = candidates_(name);
      if (own.empty() && (keys_.find(name) != nullptr || name == "ranks")) return Interval{};
      if (own.size() == 1) config[name] = own[0];
      if (own.size() <= 1) continue;
      if (!open.empty()) return std::nullopt;
      open = name;
      values = std::move(own);
    }
    Interval result{Interval().high, Interval().low};
    const Scope scope{config, nullptr, &keys_};
    for (const Json& value : values) {
      config[open] = value;
      Json outcome;
      try {
        outcome = evaluate_term(term, expression_, scope);
      } catch (const InputError&) {
        return Interval{};
      }
      const std::optional<bool> as_switch = parse_switch(value_text(outcome));
      if (!as_switch && !outcome.is_number()) return Interval{};
      const double number = !as_switch ? outcome.get<double>() : *as_switch ? 1 : 0;
      result = {std::min(result.low, number), std::max(result.high, number)};
    }
    return result;
  }

  // A switch equals any number that is not 0, so intervals decide only between sums and numbers.
  static Interval equality(const Term& term, const std::vector<Interval>& parts) {
    const auto is_number = [](const Term& each) {
      return each.kind == Term::Kind::kArithmetic || each.literal.is_number();
    };
    if (!std::ranges::all_of(term.operands, is_number)) return {0, 1};
    const Interval& own = parts.front();
    bool surely = false, never = true;
    for (const Interval& other : std::span(parts).subspan(1)) {
      surely = surely || (own.low == other.high && own.high == other.low);
      never = never && (own.high < other.low || other.high < own.low);
    }
    return Interval::truth(surely, never);
  }

  static Interval arithmetic(char operation, const Interval& a, const Interval& b) {
    if (operation == '+') return {a.low + b.low, a.high + b.high};
    if (operation == '-') return {a.low - b.high, a.high - b.low};
    if (operation != '*' || !std::isfinite(a.low + a.high + b.low + b.high)) return {};
    const auto [low, high] =
        std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    return {low, high};
  }

  static Interval extreme(bool least, const std::vector<Interval>& parts) {
    const auto pick = [&](double a, double b) { return least ? std::min(a, b) : std::max(a, b); };
    Interval result = parts.front();
    for (const Interval& part : parts)
      result = {pick(result.low, part.low), pick(result.high, part.high)};
    return result;
  }

  const Expression& expression_;
  const Candidates& candidates_;
  const KeyTable& keys_;
};

}  // namespace

bool Expression::surely_holds(const Candidates& candidates, const KeyTable& keys) const {
  return absent() || BoundsEvaluator(*this, candidates, keys).bounds(*root_).is_true();
}

}  // namespace fp8check
