#pragma once

#include <memory>

#include "model/moe/routes.h"

namespace reference {

// Brings a row of each token to every shard of the experts that it chose, and brings back the sum
// of their results. Each of those is the other's backward pass.
class Dispatcher {
 public:
  virtual ~Dispatcher() = default;

  virtual Pending send(const std::string& label, const Tensor& by_token, const Wave& wave) = 0;

  // The rows of the wave's segments, from what arrived.
  virtual Tensor pick(const Tensor& arrived, const Wave& wave) const = 0;

  virtual Pending send_back(const std::string& label, const Tensor& rows, const Wave& wave) = 0;

  // By token, from what came back in each wave. The order of the sum is fixed.
  virtual Tensor combine(std::vector<Pending>& returned, const std::vector<Wave>& waves) const = 0;
};

std::unique_ptr<Dispatcher> make_dispatcher(Rank& rank);

}  // namespace reference
