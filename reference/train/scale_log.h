#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/state.h"
#include "train/record.h"

namespace reference {

// Writes each step's `scales` lines. The numbers stay on the device until the step ends.
class ScaleLog : public Observer {
 public:
  ScaleLog(Rank& rank, Record& record) : rank_(rank), record_(record) {}

  // Updates delayed scales, and logs what the update consumed.
  void update(AmaxHistory& history);

  void on_tensor(const Site& site, const Extent& rows, const Tensor& values,
                 const Operands& operands, const Microbatch& batch) override;

  void finish_step(int64_t step);

 private:
  struct Update {
    const AmaxHistory* history;
    size_t amax;  // in numbers_; the scales come next
  };

  // All casts of a tensor that is scaled by its own amax.
  struct Casts {
    const Cast* cast;
    bool is_per_tensor;
    bool is_alone;  // the amax is this TP rank's
    std::vector<size_t> amaxes;
  };

  size_t keep(const Tensor& amax, const Tensor& scale);
  nlohmann::json entry(const Casts& casts) const;

  Rank& rank_;
  Record& record_;
  std::vector<Tensor> numbers_;
  std::vector<Update> updates_;
  std::map<std::string, Casts> casts_;
};

}  // namespace reference
