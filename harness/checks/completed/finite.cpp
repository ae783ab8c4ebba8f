#include "harness/checks/completed/finite.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace fp8check {

void require_finite(const Metrics& metrics, std::string_view label, std::string_view if_nan,
                    Findings& findings) {
  for (const auto& [name, readings] : metrics) {
    const auto bad = std::find_if(readings.begin(), readings.end(), [](const auto& entry) {
      return !std::isfinite(entry.second.value);
    });
    if (bad == readings.end()) continue;
    const double value = bad->second.value;
    const std::string role = std::string(label) + name;
    findings.add_for_metric(
        role.empty() ? "metric" : role, bad->first,
        fmt::format("{} is {}{}", role, value, std::isnan(value) ? if_nan : ""));
  }
}

void require_finite(const TensorKey& key, const Tensor& tensor, Findings& findings) {
  if (std::isfinite(tensor.largest)) return;
  TensorReader reader(tensor);
  Chunk<double> values;
  int64_t count = 0;
  int64_t first = 0;
  for_each_chunk(tensor.count(), [&](int64_t global, int64_t length) {
    reader.values(global, length, values.data());
    for (int64_t i = 0; i < length; ++i) {
      if (!std::isfinite(values[i]) && count++ == 0) first = global + i;
    }
  });
  findings.add(key, reader.rank_at(first),
               fmt::format("{} of {} values in the role `{}` are not finite\nfirst at {}",
                           with_commas(count), with_commas(tensor.count()), key.role,
                           position_text(tensor.shape, first)));
}

}  // namespace fp8check
