// fp8check-reference-proofs PART CONFIG_JSON INPUT OUTPUT: runs one part of the core on the tensors
// of a safetensors file, for the Python proofs to hold against other libraries.
#include <iostream>

#include "base/safetensors.h"
#include "comm/threads/threads.h"
#include "model/linear.h"
#include "train/data.h"

namespace reference {
namespace {

// Codes for `values` [1, n] and values for all codes, by both codecs.
NamedTensors run_codecs(Rank& rank, SafetensorsReader& input) {
  const Tensor values = rank.numerics.upload(input.read("values"));
  const Tensor codes = rank.numerics.upload(at::arange(256).to(at::kByte).unsqueeze(0));
  const Tensor one = at::ones({1, 1}, rank.numerics.options(at::kFloat));
  const Tiling of_values({}, Placement::whole(1, values.size(1)), rank.numerics);
  const Tiling of_codes({}, Placement::whole(1, 256), rank.numerics);
  const Device plain(rank.device.where());
  NamedTensors output;
  for (const Format* format : {&kE4M3, &kE5M2}) {
    for (const auto& [codec, device] : {std::pair{"fast", &rank.device}, {"plain", &plain}}) {
      const std::string name = concat(format->name, ".", codec);
      output.emplace_back(name + ".codes",
                          device->encode(values, of_values, one, *format, {}).codes);
      output.emplace_back(name + ".values",
                          device->decode({codes, of_codes, *format, one}, at::kDouble));
    }
  }
  return output;
}

struct OperandLog : Observer {
  void on_gemm(const Parameter& /*weight*/, GemmKind kind, const Operand& a, const Operand& b,
               const Microbatch& /*batch*/) override {
    for (const auto& [side, operand] : {std::pair{".a", &a}, std::pair{".b", &b}}) {
      const std::string name = concat(name_of(kind), side);
      const Format& format = *operand->cast->rule().format;
      tensors.emplace_back(
          name, format.fp8_type ? operand->data.view(scalar_type(format)) : operand->data);
      if (operand->scales.tensor_scale.defined())
        tensors.emplace_back(name + ".tensor_scale", operand->scales.tensor_scale);
      tensors.emplace_back(name + ".scale_inv", operand->scales.scale_inv);
    }
  }

  NamedTensors tensors;
};

// The operands and results of one linear layer's three GEMMs, from `x`, `w` and `dy`.
NamedTensors run_linear(Rank& rank, SafetensorsReader& input) {
  const auto read = [&](const char* key) {
    return rank.numerics.upload(input.read(key)).to(rank.numerics.model);
  };
  const Tensor w = read("w");
  ModelState model(rank);
  OperandLog log;
  model.observers = {&log};
  Linear linear(model,
                {Section::layer(0).next("fc1"), rank.dense, w.size(1), w.size(0), Split::kColumn});
  model.forward_history.allocate();
  model.backward_history.allocate();
  Parameter& weight = model.parameters.front();
  weight.value = w;
  weight.grad = at::zeros_like(w, rank.numerics.wide);
  const Microbatch batch;
  Tape tape;
  const Pass pass{batch, PassMode::kTrain, model.forward_history.scales(), &tape};
  const Tensor y = linear.forward(read("x"), pass);
  const Tensor dx = linear.backward(read("dy"), pass);
  log.tensors.insert(log.tensors.end(), {{"fprop", y}, {"dgrad", dx}, {"wgrad", weight.grad}});
  return log.tensors;
}

// Every sample of a run, how many of its targets count, and its tokens' positions.
NamedTensors run_data(const Config& config) {
  const Dataset data(config, "training");
  std::vector<Tensor> samples;
  std::vector<int64_t> lengths;
  std::vector<Tensor> positions;
  for (int64_t number = 0; number < config.steps * config.global_batch; ++number) {
    samples.push_back(at::tensor(data.sample(number)));
    lengths.push_back(data.length(number));
    positions.push_back(at::tensor(data.positions(number)));
  }
  return {{"tokens", at::stack(samples)},
          {"lengths", at::tensor(lengths)},
          {"positions", at::stack(positions)}};
}

void run_part(const std::vector<std::string>& arguments) {
  const std::string& part = arguments.at(0);
  const Config config = parse_config(nlohmann::json::parse(arguments.at(1)));
  const std::unique_ptr<Device> device =
      config.device == DeviceKind::kCuda ? make_gpu(load_cuda(), 0) : make_cpu();
  run_thread_ranks(1, [&](Transport& transport) {
    Rank rank(config, transport, *device);
    SafetensorsReader input(arguments.at(2));
    const NamedTensors output = part == "codecs"   ? run_codecs(rank, input)
                                : part == "linear" ? run_linear(rank, input)
                                                   : run_data(config);
    write_safetensors(arguments.at(3), output,
                      {{"features", nlohmann::json(rank.features.counts()).dump()}});
  });
}

}  // namespace
}  // namespace reference

int main(int argc, char** argv) {
  try {
    reference::run_part({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
