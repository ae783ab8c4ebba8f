#include <fmt/format.h>

#include <cctype>
#include <cmath>
#include <map>

#include "harness/base/text.h"
#include "harness/cases/expression_term.h"

namespace fp8check {
namespace {

constexpr int kDeepestExpression = 100;
constexpr int kMostOperators = 1000;  // a chain of them is as deep as it is long

bool is_word_character(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.' || c < 0;
}

// Recursive descent, from the loosest binding to the tightest, as in Python.
class ExpressionParser {
 public:
  ExpressionParser(const std::string& text, const Location& where) : text_(text), where_(where) {}

  Term parse() {
    Term term = disjunction();
    if (peek("=")) refuse("`=` is no operator", "compare with `==`");
    if (peek("&") || peek("|")) refuse("`&` and `|` are no operators", "write `and` or `or`");
    if (at_ < text_.size()) refuse_here("join conditions with `and` or `or`");
    return term;
  }

 private:
  using Kind = Term::Kind;

  [[noreturn]] void refuse(const std::string& cause, const std::string& remedy) const {
    throw InputError(where_, fmt::format("in `{}`: {}", text_.substr(0, 200), cause), remedy);
  }
  [[noreturn]] void refuse_here(const std::string& remedy) const {
    refuse(at_ < text_.size() ? fmt::format("unexpected `{}`", text_.substr(at_, 20))
                              : "the expression ends too early",
           remedy);
  }

  bool peek(std::string_view token) {
    while (at_ < text_.size() && std::isspace(static_cast<unsigned char>(text_[at_])) != 0) ++at_;
    return std::string_view(text_).substr(at_).starts_with(token) &&
           !(is_word_character(token[0]) && is_word_character(text_[at_ + token.size()]));
  }
  bool take(std::string_view token) {
    if (!peek(token)) return false;
    at_ += token.size();
    return true;
  }
  void expect(std::string_view token) {
    if (!take(token)) refuse_here(fmt::format("add `{}`", token));
  }

  Term combine(Kind kind, Term left, Term right) {
    Term term = apply(kind, std::move(left));
    term.operands.push_back(std::move(right));
    return term;
  }
  Term apply(Kind kind, Term operand) {
    if (++operators_ > kMostOperators) {
      refuse(fmt::format("more than {} operators", kMostOperators), "use `in [...]`, or split it");
    }
    Term term{.kind = kind};
    term.operands.push_back(std::move(operand));
    return term;
  }

  Term disjunction() {
    if (++depth_ > kDeepestExpression) {
      refuse(fmt::format("it nests deeper than {} levels", kDeepestExpression), "simplify it");
    }
    Term term = conjunction();
    while (take("or")) term = combine(Kind::kOr, std::move(term), conjunction());
    --depth_;
    return term;
  }

  Term conjunction() {
    Term term = negation();
    while (take("and")) term = combine(Kind::kAnd, std::move(term), negation());
    return term;
  }

  Term negation() {
    int count = 0;
    while (take("not")) ++count;
    Term term = comparison();
    for (; count > 0; --count) term = apply(Kind::kNot, std::move(term));
    return term;
  }

  Term comparison() {
    Term left = sum();
    if (take("==")) return combine(Kind::kEqual, std::move(left), sum());
    if (take("!=")) return apply(Kind::kNot, combine(Kind::kEqual, std::move(left), sum()));
    if (take("<=")) return combine(Kind::kLessOrEqual, std::move(left), sum());
    if (take(">=")) return combine(Kind::kLessOrEqual, sum(), std::move(left));
    if (take("<")) return combine(Kind::kLess, std::move(left), sum());
    if (take(">")) return combine(Kind::kLess, sum(), std::move(left));
    if (take("in")) return membership(std::move(left));
    if (take("not")) {
      expect("in");
      return apply(Kind::kNot, membership(std::move(left)));
    }
    if (take("has")) {
      Term flag = atom();
      if (!flag.is_word()) refuse("`has` takes one flag", "write `overlap has grad`");
      return combine(Kind::kHas, std::move(left), std::move(flag));
    }
    return left;
  }

  Term membership(Term sought) {
    if (!take("[")) refuse_here("write `key in [a, b]`, or `key has flag`");
    Term term = apply(Kind::kIn, std::move(sought));
    do {
      term.operands.push_back(sum());
    } while (take(",") && !peek("]"));
    expect("]");
    return term;
  }

  Term arithmetic(char operation, Term left, Term right) {
    Term term = combine(Kind::kArithmetic, std::move(left), std::move(right));
    term.operation = operation;
    return term;
  }

  Term sum() {
    peek(" ");
    const size_t start = at_;
    Term term = product();
    while (take("+") || take("-")) {
      const char operation = text_[at_ - 1];
      term = arithmetic(operation, std::move(term), product());
    }
    const std::string_view source = trim(std::string_view(text_).substr(start, at_ - start));
    const auto in_word = [](char c) { return is_word_character(c) || c == '+' || c == '-'; };
    if (std::all_of(source.begin(), source.end(), in_word)) term.word = source;
    return term;
  }

  Term product() {
    Term term = signed_atom();
    for (;;) {
      const bool floors = take("//");
      if (!floors && !take("*") && !take("/") && !take("%")) return term;
      const char operation = floors ? 'f' : text_[at_ - 1];
      term = arithmetic(operation, std::move(term), signed_atom());
    }
  }

  Term signed_atom() { return take("-") ? arithmetic('-', {.literal = 0}, atom()) : atom(); }

  Term atom() {
    if (take("(")) {
      Term term = disjunction();
      expect(")");
      return term;
    }
    if (take("'") || take("\"")) {
      const size_t end = text_.find(text_[at_ - 1], at_);
      if (end == std::string::npos) refuse("a quote is not closed", "close it");
      const size_t start = std::exchange(at_, end + 1);
      const std::string content = text_.substr(start, end - start);
      return {.word = content, .literal = content};
    }
    const std::string word = take_word();
    if (const auto number = parse_integer(word)) return {.word = word, .literal = *number};
    if (const auto number = parse_real(word); number && std::isfinite(*number)) {
      return {.word = word, .literal = *number};
    }
    return take("(") ? call(word) : Term{.kind = Kind::kName, .word = word};
  }

  std::string take_word() {
    const size_t start = at_;
    while (is_word_character(text_[at_])) ++at_;
    if (at_ == start) refuse_here("put a key, a number or a word here");
    // The sign in 1e-3 belongs to the number.
    const bool mantissa = std::tolower(static_cast<unsigned char>(text_[at_ - 1])) == 'e' &&
                          parse_real(std::string_view(text_).substr(start, at_ - start - 1));
    if (mantissa && (text_[at_] == '-' || text_[at_] == '+')) {
      ++at_;
      while (is_word_character(text_[at_])) ++at_;
    }
    return text_.substr(start, at_ - start);
  }

  Term call(const std::string& function) {
    const std::map<std::string, Kind> functions{{"min", Kind::kMin},
                                                {"max", Kind::kMax},
                                                {"if", Kind::kIf},
                                                {"largest_number", Kind::kLargestNumber}};
    if (!functions.contains(function)) {
      refuse(fmt::format("unknown function `{}`", function), "use min, max, if or largest_number");
    }
    const Kind kind = functions.at(function);
    Term term = apply(kind, disjunction());
    while (take(",")) term.operands.push_back(disjunction());
    expect(")");
    if (kind == Kind::kIf && term.operands.size() != 3) {
      refuse("`if` takes three arguments", "write if(condition, a, b)");
    }
    if (kind == Kind::kLargestNumber && term.operands.size() != 1) {
      refuse("`largest_number` takes one argument", "write largest_number(key)");
    }
    return term;
  }

  const std::string& text_;
  const Location& where_;
  size_t at_ = 0;
  int depth_ = 0;
  int operators_ = 0;
};

}  // namespace

Term parse_term(const std::string& text, const Location& where) {
  return ExpressionParser(text, where).parse();
}

}  // namespace fp8check
