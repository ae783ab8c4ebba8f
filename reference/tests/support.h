#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "comm/threads/threads.h"
#include "parallel/rank.h"

namespace reference {

inline void on_ranks(const Options& options, const Layout& layout,
                     const std::function<void(Rank&)>& body) {
  const Config config{options};
  const std::unique_ptr<Device> cpu = make_cpu();
  const int64_t ranks = layout.tp * layout.cp * layout.dp * layout.pp;
  run_thread_ranks(static_cast<int>(ranks), [&](Transport& transport) {
    Rank rank(config, transport, *cpu, layout);
    body(rank);
    transport.finish();
  });
}

inline void on_ranks(const Options& options, const std::function<void(Rank&)>& body) {
  on_ranks(options, Layout::of({options}), body);
}

inline std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "no failure";
}

inline std::vector<double> values_of(const Tensor& tensor) {
  const Tensor flat = tensor.to(at::kDouble).contiguous();
  return {flat.data_ptr<double>(), flat.data_ptr<double>() + flat.numel()};
}

}  // namespace reference
