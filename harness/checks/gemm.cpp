// `gemm`: each FP8 GEMM's result is the product of its own operands, and the ranks that gathered an
// operand hold the same one.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "harness/checks/check.h"

namespace fp8check {
namespace {

// Hopper's tensor cores add 32 FP8 products at a time, and cut each to 14 bits of the running sum.
// Unless accumulation is fast, that sum moves to fp32 after 128 products.
constexpr double kSumPrecision = 0x1p-13;
constexpr double kProductsAtOnce = 32;
constexpr double kProductsUntilFp32 = 128;
constexpr double kSmallestF16 = 0x1p-24;
constexpr double kUnderflow = 1e-30;  // below it, the product of two scales may have left fp32

double rounding_of(Dtype dtype) {
  return dtype == Dtype::kBf16 ? 0x1p-8 : dtype == Dtype::kF16 ? 0x1p-11 : 0x1p-22;
}

struct Element {
  double product = 0;
  double expected = 0;
  double found = 0;
  double allowed = 0;

  double excess() const { return found == expected ? 0 : std::abs(found - expected) / allowed; }
};

// The cuts all go toward zero. Their share of the product, if all terms have one sign.
double loss_in_sums(const GemmSample& sample) {
  const auto inner = static_cast<double>(sample.operands[0].shape[1]);
  return kSumPrecision * (sample.is_fast ? inner : std::min(inner, kProductsUntilFp32)) /
         kProductsAtOnce;
}

// What the cuts take from the sum of these terms: from each, half the last bit that is kept. They
// cancel where the signs are mixed, but not where many small terms agree in sign.
double cuts_in(const std::vector<double>& terms, bool is_fast) {
  constexpr auto kAtOnce = static_cast<size_t>(kProductsAtOnce);
  double cuts = 0;
  double running = 0;
  for (size_t first = 0; first < terms.size(); first += kAtOnce) {
    if (!is_fast && first % static_cast<size_t>(kProductsUntilFp32) == 0) running = 0;
    const auto block = std::span(terms).subspan(first, std::min(kAtOnce, terms.size() - first));
    double largest = std::abs(running);
    for (const double term : block) largest = std::max(largest, std::abs(term));
    for (const double term : block) {
      cuts += std::copysign(std::min(std::abs(term), kSumPrecision * largest / 2), term);
      running += term;
    }
  }
  return std::abs(cuts);
}

// Without those whose operands are not finite, which `completed` reports.
std::vector<Element> elements_of(const GemmSample& sample) {
  const std::vector<double> left = values_of(sample.operands[0]);
  const std::vector<double> right = values_of(sample.operands[1]);
  const std::vector<double> result = values_of(sample.result);
  const std::vector<double> addend =
      sample.addend ? values_of(*sample.addend) : std::vector<double>(result.size());
  const int64_t inner = sample.operands[0].shape[1];
  const int64_t columns = sample.result.shape[1];
  const double loss = loss_in_sums(sample);
  // With mixed signs the cuts add up as a random walk, and so does the running sum.
  const double scatter = 2 * std::sqrt(loss * kProductsAtOnce * kSumPrecision);
  std::vector<Element> elements;
  std::vector<double> terms(inner);
  for (int64_t at = 0; at < sample.result.count; ++at) {
    double product = 0;
    double squares = 0;
    for (int64_t k = 0; k < inner; ++k) {
      const double term = left[at / columns * inner + k] * right[at % columns * inner + k];
      terms[k] = term;
      product += term;
      squares += term * term;
    }
    const double expected = product + addend[at];
    if (!std::isfinite(expected)) continue;
    const double cuts = std::max(loss * std::abs(product), cuts_in(terms, sample.is_fast));
    const double allowed = sample.roundings * rounding_of(sample.result.dtype) *
                               std::max(std::abs(product), std::abs(expected)) +
                           cuts + scatter * std::sqrt(squares) +
                           (sample.result.dtype == Dtype::kF16 ? kSmallestF16 : kUnderflow);
    elements.push_back({product, expected, result[at], allowed});
  }
  return elements;
}

// Returns the largest share of a limit that the sample takes.
double judge_result(const GemmSample& sample, Findings& findings) {
  const std::vector<Element> elements = elements_of(sample);
  Element worst;
  double along = 0;
  double size = 0;
  double variance = 0;
  for (const Element& each : elements) {
    if (!(each.excess() <= worst.excess())) worst = each;
    along += (each.found - each.expected) * each.product;
    size += each.product * each.product;
    variance += std::pow(each.allowed * each.product, 2);
  }
  // Roundings average out over the sample, and a wrong factor does not.
  const double gain = size > 0 ? along / size : 0;
  const double allowed_gain = size > 0 ? 2 * std::sqrt(variance) / size + loss_in_sums(sample) : 1;
  const double share = max_or_nan(worst.excess(), std::abs(gain) / allowed_gain);
  if (share <= 1) return share;
  findings.add(sample.key(), sample.rank,
               fmt::format("the {} GEMM's result is not the product of its operands\n"
                           "over {} sampled elements it is {:.4f} times that product, where "
                           "rounding explains {:.2g}\nworst: {:.6g}, expected {:.6g} within {:.2g}",
                           sample.gemm, elements.size(), 1 + gain, allowed_gain, worst.found,
                           worst.expected, worst.allowed));
  return share;
}

// Returns how many operands it compared with another rank's.
int judge_gathers(const std::vector<GemmSample>& samples, Findings& findings) {
  using Gather = std::tuple<int, std::string, std::string, size_t, std::string>;
  std::map<Gather, const GemmSample*> firsts;
  int compared = 0;
  for (const GemmSample& sample : samples) {
    for (size_t side = 0; side < sample.operands.size(); ++side) {
      if (sample.gathered_by[side].empty()) continue;
      const Gather gather{sample.step, sample.weight, sample.gemm, side, sample.gathered_by[side]};
      const GemmSample& first = *firsts.emplace(gather, &sample).first->second;
      if (first.rank == sample.rank) continue;
      ++compared;
      if (std::ranges::equal(values_of(first.operands[side]), values_of(sample.operands[side]),
                             same_number)) {
        continue;
      }
      const bool is_input = sample.gemm == "fprop" || (sample.gemm == "wgrad" && side == 1);
      findings.add(sample.key(), sample.rank,
                   fmt::format("the {} GEMM's gathered {} differs from rank {}'s\n"
                               "did its codes arrive, and do they come with their own scale?",
                               sample.gemm, is_input ? "input" : "gradient", first.rank));
    }
  }
  return compared;
}

}  // namespace

CheckSummary check_gemm(const CheckInput& input) {
  CheckSummary summary{.basis = "tolerance"};
  std::vector<GemmSample> samples;
  for (const GemmSample& sample : input.record.gemms) {
    const std::string gap = fmt::format("some {} GEMMs: {}", sample.gemm, sample.left_out);
    if (!sample.left_out.empty()) {
      if (!is_in(gap, summary.not_compared)) summary.not_compared.push_back(gap);
    } else if (!input.record.overflowed(sample.key())) {
      samples.push_back(sample);
    }
  }
  if (samples.empty()) {
    return {CheckSummary::Kind::kNoEvidence, "", "the record samples no FP8 GEMM", "",
            summary.not_compared};
  }
  double share = 0;
  for (const GemmSample& sample : samples)
    share = std::max(share, judge_result(sample, input.findings));
  summary.compared = "samples of " + counted(std::ssize(samples), "GEMM");
  if (const int gathers = judge_gathers(samples, input.findings); gathers > 0)
    summary.compared += "; " + counted(gathers, "gathered operand");
  summary.note =
      fmt::format("within rounding and accumulation, of which it takes {:.0f}%", 100 * share);
  return summary;
}

}  // namespace fp8check
