#pragma once

#include <string>

#include "model/state.h"

namespace reference {

// How tensor parallelism splits the weight [out, in], in Megatron's terms.
enum class Split {
  kColumn,  // by output: all of x in, a part of y out
  kRow,     // by input: a part of x in, and y is summed over the ranks
};

struct LinearSpec {
  Module module;  // outside the transformer layers it has no FP8, and is not observed
  const ParameterGroups& groups;
  int64_t in;
  int64_t out;
  Split split;
  int64_t sections = 1;       // of the output, each split by itself
  Parameter* head = nullptr;  // the output head brings its weight, and has no bias
};

// y = x w' + b. Under sequence parallelism, the side that is not split by feature is split by
// token. Each call may have another number of tokens, and none.
//
// An expert's layer gets its tokens on all of its shards and leaves their results partial, so the
// bias of one that is split by input is its caller's.
class Linear {
 public:
  Linear(ModelState& state, const LinearSpec& spec);
  Linear(const Linear&) = delete;
  Linear& operator=(const Linear&) = delete;

  Tensor forward(const Tensor& x, const Pass& pass);
  Tensor backward(const Tensor& dy, const Pass& pass);

 private:
  // The casting of the input, the weight or the output's gradient.
  struct Port {
    Site site;
    bool gathers_before_cast;
    bool gathers_after_cast;
    Quantizer quantizer;
  };

  // An operand whose tokens may still be on their way from the other TP ranks.
  struct Arriving {
    const Operand& wait();

    Operand operand;
    Pending data;
  };

  // Whether the result that such a split sums over TP is left to the caller to sum.
  bool is_partial(Split split) const { return is_expert_ && split_ == split && tp_.size() > 1; }

  Port make_port(TensorKind kind, const char* suffix) const;
  Extent rows_of(const Port& port, const Tensor& local, const Pass& pass) const;
  Operands cast(const Port& port, Tensor values, const Scales& delayed, const Pass& pass);
  Arriving gather(const Port& port, Operand operand, bool overlapped, const Pass& pass);
  void refresh_weight(const Pass& pass);
  Pending reduce(const std::string& label, const Tensor& partial, bool overlapped);
  Tensor multiply(GemmKind kind, const Operand& a, const Operand& b, const Pass& pass);
  Operand take_input(const Pass& pass) const;

  ModelState& state_;
  Rank& rank_;
  Group& tp_;
  bool is_expert_;
  Module module_;
  Split split_;
  Parameter& weight_;
  Parameter* bias_ = nullptr;
  Port input_port_;
  Port weight_port_;
  Port gradient_port_;
  Operands weight_operands_;  // the cache across microbatches
};

}  // namespace reference
