#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "comm/threads/threads.h"
#include "parallel/rank.h"

namespace reference {

inline void on_ranks(const Config& config, const std::function<void(Rank&)>& body) {
  run_thread_ranks(static_cast<int>(config.ranks()), [&](Transport& transport) {
    Rank rank(config, transport, at::kCPU, nullptr);
    body(rank);
    transport.finish();
  });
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
