#include "harness/fuzz/line_mutator.h"

#include <array>
#include <random>

#include "harness/base/text.h"

namespace fp8check {
namespace {

constexpr std::array kNumbers{"0",   "1",        "2",    "3",          "4",
                              "8",   "-1",       "0.5",  "1e-45",      "1e308",
                              "NaN", "Infinity", "null", "2147483646", "281474976710656"};
constexpr std::array kTexts{"w",
                            "h",
                            "n",
                            "q",
                            "s",
                            "r",
                            "e",
                            "v",
                            "i",
                            "j",
                            "u",
                            "updated",
                            "buffer",
                            "initial",
                            "input",
                            "gradient",
                            "adam_m",
                            "adamw",
                            "adam",
                            "sgd",
                            "frozen",
                            "F8_E4M3",
                            "master",
                            "grad",
                            "param",
                            "fp8",
                            "fp8_columnwise",
                            "activation",
                            "activation_fp8",
                            "E5M2",
                            "delayed",
                            "block",
                            "mxfp8",
                            "rowwise",
                            "none",
                            "eval",
                            "error",
                            "unsupported",
                            "ignore"};
constexpr std::array kFields{R"("offset":[1,0],)",
                             R"("size":[2,4],)",
                             R"("flat_offset":4,)",
                             R"("block":[1,0],)",
                             R"("block_offset":[0,1],)",
                             R"("microbatch":1,)",
                             R"("group":"a",)",
                             R"("via":"F16",)",
                             R"("scale_inv":"s",)",
                             R"("order":1,)",
                             R"("rows":"j",)",
                             R"("kind":"activation","pass":"backward",)",
                             R"("local":true,)",
                             R"("skipped":true,)",
                             R"("microbatches":2,)",
                             R"("clip":1,)",
                             R"("count":1,)",
                             R"("momentum":0.5,"amsgrad":true,)",
                             R"("dtypes":{"master":"BF16","adam_m":"F16"},)",
                             R"("limit":true,)",
                             R"("message":"m","reason":"r",)"};

class LineMutator {
 public:
  explicit LineMutator(unsigned seed) : random_(seed) {}

  void mutate(Strings& lines) {
    const auto line = lines.begin() + static_cast<ptrdiff_t>(below(lines.size()));
    switch (below(10)) {
      case 0:
        return line->clear();
      case 1:
        return std::swap(*line, lines[below(lines.size())]);
      case 2:
        *line += "\n" + lines[below(lines.size())];
        return;
      case 3:
        if (line->starts_with('{')) line->insert(1, one_of(kFields));
        return;
      case 4:
      case 5:
      case 6:
        return change_text(*line);
      default:
        return change_number(*line);
    }
  }

 private:
  size_t below(size_t count) { return random_() % count; }

  template <size_t kCount>
  const char* one_of(const std::array<const char*, kCount>& words) {
    return words[below(kCount)];
  }

  void change_text(std::string& line) {
    const size_t colon = line.find(":\"", below(line.size() + 1));
    const size_t end = colon == line.npos ? colon : line.find('"', colon + 2);
    if (end != line.npos) line.replace(colon + 2, end - colon - 2, one_of(kTexts));
  }

  void change_number(std::string& line) {
    constexpr const char* kDigits = "0123456789.-";
    const size_t digit = line.find_first_of("0123456789", below(line.size() + 1));
    if (digit == line.npos) return;
    const size_t first = line.find_last_not_of(kDigits, digit) + 1;  // npos wraps to 0
    line.replace(first, line.find_first_not_of(kDigits, digit) - first, one_of(kNumbers));
  }

  std::minstd_rand random_;
};

}  // namespace

std::string mutate_lines(const std::string& text, unsigned seed) {
  Strings lines = split(text, '\n');
  LineMutator(seed).mutate(lines);
  return join(lines, "\n");
}

}  // namespace fp8check
