#pragma once

#include <map>
#include <string>
#include <vector>

#include "model/state.h"

namespace reference {

// TransformerEngine's LogTensorStats and LogFp8TensorStats, over all ranks and microbatches.
class Statistics : public Observer {
 public:
  struct Report {
    const Site* site;
    std::map<std::string, double> values;
  };

  explicit Statistics(Rank& rank) : rank_(rank) {}

  // Whether the case asks for statistics of this tensor at this step.
  static bool wants(const Config& config, const Site& site, int64_t step);

  void begin_step(int64_t step) { step_ = step; }

  void on_tensor(const Site& site, const Extent& rows, const Tensor& values,
                 const Operands& operands, const Microbatch& batch) override;

  // Reduces over each tensor's holders, which all call it. A tensor that stayed empty is left out.
  std::vector<Report> finish_step();

 private:
  // Float64 scalars, by name, that merge by addition or by maximum.
  struct Partials {
    std::map<std::string, Tensor> sums;
    std::map<std::string, Tensor> maxima;

    void add(const std::string& name, const Tensor& value);
    void raise(const std::string& name, const Tensor& value);
  };

  struct Entry {
    const Site* site;
    bool counts_here;  // of the ranks that hold the same values, on one
    Partials partials;
  };

  void measure_values(const Site& site, const Extent& rows, const Tensor& x, Partials& partials);
  static void measure_cast(const Tensor& x, const Operand& operand, const std::string& suffix,
                           Partials& partials);
  bool counts_here(const Site& site) const;
  void reduce(const ParameterGroups& groups, std::vector<Report>& reports);

  Rank& rank_;
  int64_t step_ = 0;
  std::map<std::string, Entry> entries_;
  std::map<std::string, Tilings> blocks_;  // of the blockwise dynamic range
};

}  // namespace reference
