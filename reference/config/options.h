// Generated from options.toml by ci/generate-options. Do not edit.
// clang-format off
#pragma once

#include "config/values.h"

namespace reference {

inline constexpr std::array kLinearLayers{"qkv", "proj", "fc1", "fc2"};

enum class NormKind { kLayernorm, kRmsnorm };
constexpr auto spellings(NormKind) { return std::array{"layernorm", "rmsnorm"}; }

enum class Activation { kGelu, kSwiglu };
constexpr auto spellings(Activation) { return std::array{"gelu", "swiglu"}; }

enum class Position { kLearned, kRope };
constexpr auto spellings(Position) { return std::array{"learned", "rope"}; }

enum class DispatcherKind { kAlltoall, kAllgather };
constexpr auto spellings(DispatcherKind) { return std::array{"alltoall", "allgather"}; }

enum class OptimizerKind { kAdamw, kSgd, kMuon };
constexpr auto spellings(OptimizerKind) { return std::array{"adamw", "sgd", "muon"}; }

enum class NumericsKind { kExact, kNative };
constexpr auto spellings(NumericsKind) { return std::array{"exact", "native"}; }

enum class RecipeKind { kOff, kDelayed, kCurrent, kRowwise, kBlock, kMxfp8, kNvfp4 };
constexpr auto spellings(RecipeKind) { return std::array{"off", "delayed", "current", "rowwise", "block", "mxfp8", "nvfp4"}; }

enum class FormatChoice { kAuto, kHybrid, kE4m3 };
constexpr auto spellings(FormatChoice) { return std::array{"auto", "hybrid", "e4m3"}; }

enum class ScaleRounding { kAuto, kFp32, kPow2 };
constexpr auto spellings(ScaleRounding) { return std::array{"auto", "fp32", "pow2"}; }

enum class AmaxAlgorithm { kMax, kMostRecent };
constexpr auto spellings(AmaxAlgorithm) { return std::array{"max", "most_recent"}; }

enum class Nvfp4Technique { kHadamard, kStochastic, kSquareWeights };
constexpr auto spellings(Nvfp4Technique) { return std::array{"hadamard", "stochastic", "square_weights"}; }

enum class ContextComm { kP2p, kAllGather, kA2a };
constexpr auto spellings(ContextComm) { return std::array{"p2p", "all_gather", "a2a"}; }

enum class Overlap { kGrad, kParam, kTp, kP2p, kEp, kCp };
constexpr auto spellings(Overlap) { return std::array{"grad", "param", "tp", "p2p", "ep", "cp"}; }

enum class Recompute { kOff, kSelective, kFull };
constexpr auto spellings(Recompute) { return std::array{"off", "selective", "full"}; }

enum class Offload { kActivations, kOptimizer };
constexpr auto spellings(Offload) { return std::array{"activations", "optimizer"}; }

enum class Phase { kWhole, kSave, kResume };
constexpr auto spellings(Phase) { return std::array{"whole", "save", "resume"}; }

enum class TensorKind { kActivation, kWeight, kGradient };
constexpr auto spellings(TensorKind) { return std::array{"activation", "weight", "gradient"}; }

enum class GemmKind { kFprop, kDgrad, kWgrad };
constexpr auto spellings(GemmKind) { return std::array{"fprop", "dgrad", "wgrad"}; }

enum class FakeQuant { kOff, kE4m3, kE5m2, kMxfp8E4m3, kMxfp8E5m2 };
constexpr auto spellings(FakeQuant) { return std::array{"off", "e4m3", "e5m2", "mxfp8_e4m3", "mxfp8_e5m2"}; }

enum class DeviceKind { kCpu, kCuda };
constexpr auto spellings(DeviceKind) { return std::array{"cpu", "cuda"}; }

enum class TransportKind { kThreads, kNccl };
constexpr auto spellings(TransportKind) { return std::array{"threads", "nccl"}; }

struct Options {
  // transformer layers
  int64_t layers = 4;
  // the model's width
  int64_t hidden = 64;
  // attention heads
  int64_t heads = 4;
  // key and value heads; 0 is one for each head
  int64_t kv_heads = 0;
  // the MLP's width; 0 is 4 * hidden
  int64_t ffn = 0;
  // tokens in a sample
  int64_t seq = 32;
  // tokens in the vocabulary
  int64_t vocab = 128;
  // the kind of every norm
  NormKind norm = NormKind::kLayernorm;
  // what every norm adds to the variance
  double norm_eps = 1e-05;
  // the MLP's activation
  Activation activation = Activation::kGelu;
  // the position embedding
  Position position = Position::kLearned;
  // the base of RoPE's frequencies
  double rope_base = 10000.0;
  // biases in linear layers and LayerNorm
  bool bias = true;
  // norms on queries and keys
  bool qk_norm = false;
  // the output head uses the embedding's weight
  bool tied = true;
  // on the embedding, the attention probabilities and both residual branches
  double dropout = 0.0;
  // the share of each target that is spread over the vocabulary
  double label_smoothing = 0.0;
  // experts in each layer, each an MLP of width ffn; 0 is a dense MLP
  int64_t experts = 0;
  // the experts that each token goes to
  int64_t topk = 2;
  // the weight of each sample's load-balancing loss, which is Megatron's seq_aux_loss
  double aux_loss = 0.0;
  // the weight of the router's z loss
  double z_loss = 0.0;
  // sigmoid scores in place of softmax, and a buffer that shifts the choice toward idle experts
  bool expert_bias = false;
  // how far that buffer moves in a step
  double expert_bias_rate = 0.001;
  // the width of a shared expert, which every token goes through; 0 is none
  int64_t shared_ffn = 0;
  // expert parallelism; it takes its ranks from tp * cp * dp, and adds none
  int64_t ep = 1;
  // tensor parallelism within each expert; 0 is tp
  int64_t expert_tp = 0;
  // a token is sent to its experts' ranks, or gathered by all
  DispatcherKind dispatcher = DispatcherKind::kAlltoall;
  // a rank's experts run together on one buffer of tokens, and not one after another
  bool grouped_gemm = false;
  // a file of more than seq bytes, each of them a token; without one, tokens are synthetic
  std::string data;
  // each sample has its own number of tokens that count in the loss
  bool masked = false;
  // one sample in so many has no token that counts; 0 is none
  int64_t blank_every = 0;
  // each sample is several documents: attention stays within one, and its positions start at 0
  bool packed = false;
  // seeds the weights, the data and dropout
  int64_t seed = 1;
  // optimizer steps
  int64_t steps = 8;
  // samples in a microbatch
  int64_t micro_batch = 1;
  // samples in a step
  int64_t global_batch = 4;
  // AdamW, SGD with momentum, or Muon for the layers' matrices with AdamW for the rest
  OptimizerKind optimizer = OptimizerKind::kAdamw;
  // the learning rate, which is constant
  double lr = 0.001;
  // the decay of Adam's mean
  double adam_beta1 = 0.9;
  // the decay of Adam's squares
  double adam_beta2 = 0.95;
  // what Adam adds to the deviation; a smaller one lets the noise of a gradient that is truly zero
  // part layouts
  double adam_eps = 1e-08;
  // SGD's or Muon's momentum
  double momentum = 0.9;
  // SGD adds the decay to the gradient
  double weight_decay = 0.1;
  // biases and the weights of norms decay too
  bool decay_vectors = false;
  // the limit of the gradient norm; 0 is none
  double clip = 1.0;
  // multiplies the backward pass; the gradients are divided by it again
  double loss_scale = 1.0;
  // float64 around the FP8 casts, or bf16 with fp32 masters
  NumericsKind numerics = NumericsKind::kExact;
  // the recipe
  RecipeKind fp8 = RecipeKind::kOff;
  // hybrid has E5M2 gradients; auto is the recipe's choice
  FormatChoice fp8_format = FormatChoice::kAuto;
  // pow2 rounds scales down to powers of two; auto is the recipe's choice
  ScaleRounding fp8_scales = ScaleRounding::kAuto;
  // the side of a tile
  int64_t fp8_block = 128;
  // scales are divided by 2 to this power
  int64_t fp8_margin = 0;
  // the length of the amax history
  int64_t fp8_history = 16;
  // which amax of the history gives the scale
  AmaxAlgorithm fp8_algorithm = AmaxAlgorithm::kMax;
  // the Hadamard transform of wgrad's operands, stochastic rounding of gradients, and 16 x 16 tiles
  // for weights
  Flags<Nvfp4Technique> nvfp4_with = Flags<Nvfp4Technique>::all();
  // layers at the start without FP8
  int64_t bf16_first_layers = 0;
  // layers at the end without FP8
  int64_t bf16_last_layers = 0;
  // TransformerEngine's scales, which depend on the layout
  bool te_scaling = false;
  // a weight is cast once a step, and not for each microbatch
  bool fp8_weight_cache = true;
  // on a GPU in native numerics, an emulated GEMM fails the case
  bool expect_tensor_cores = false;
  // tensor parallelism; the embedding and the loss are split by vocabulary
  int64_t tp = 1;
  // pipeline stages, on the 1F1B schedule
  int64_t pp = 1;
  // data parallelism
  int64_t dp = 1;
  // context parallelism: each rank has an early and a late chunk of every sample
  int64_t cp = 1;
  // keys and values go round a ring, or are gathered; or ranks trade their tokens for heads
  ContextComm cp_comm = ContextComm::kP2p;
  // interleaved chunks on each stage
  int64_t vpp = 1;
  // sequence parallelism
  bool sp = false;
  // sequence parallelism gathers FP8 codes, and not values that are then cast
  bool sp_fp8_gather = true;
  // communication that runs beside computation
  Flags<Overlap> overlap = Flags<Overlap>();
  // the elements after which a gradient bucket closes
  int64_t bucket_size = 16384;
  // the distributed optimizer: each bucket is cut into a shard for each of its cp * dp replicas,
  // wherever its parameters end
  bool dist_opt = false;
  // each rank casts its shard of a master, and FP8 bytes are gathered; a weight that some GEMM
  // needs in high precision is gathered as usual
  bool fp8_param_gather = false;
  // selective recomputes the attention probabilities; full each layer, with the scales of its first
  // pass
  Recompute recompute = Recompute::kOff;
  // what is kept on the host; an offloaded optimizer also runs there
  Flags<Offload> offload = Flags<Offload>();
  // on a GPU, the milliseconds by which copies and overlapped NCCL calls are held back, so that a
  // missing wait reads data that has not arrived
  double stream_delay = 0.0;
  // evaluate after this step; 0 is never
  int64_t eval_at = 0;
  // evaluate before step 1
  bool eval_first = false;
  // save after this step, and train on; 0 is never
  int64_t save_at = 0;
  // save after this step, and go on in a new launch; 0 is never
  int64_t resume_at = 0;
  // tp after the resume; 0 keeps it
  int64_t resume_tp = 0;
  // pp after the resume, which ends interleaving; 0 keeps both
  int64_t resume_pp = 0;
  // dp after the resume; 0 keeps it
  int64_t resume_dp = 0;
  // cp after the resume; 0 keeps it
  int64_t resume_cp = 0;
  // ep after the resume; 0 keeps it
  int64_t resume_ep = 0;
  // straight after the load, save again, and train on from that checkpoint
  bool resave = false;
  // off loads the weights and scales, and starts the optimizer afresh
  bool resume_optimizer = true;
  // the manifest sets it for the two launches of a resume
  Phase phase = Phase::kWhole;
  // record each linear layer's input and output gradient at the captured steps, in the baseline
  // too, so that they are compared
  bool capture_activations = false;
  // tensor and FP8 statistics, over all ranks and microbatches
  bool inspect = false;
  // the layers that are inspected
  LayerNames inspect_layers = LayerNames("on");
  // the tensors that are inspected
  Flags<TensorKind> inspect_tensors = Flags<TensorKind>::all();
  // the first step that is inspected
  int64_t inspect_start = 1;
  // the last one; 0 is the run's last
  int64_t inspect_end = 0;
  // one step in so many is inspected
  int64_t inspect_freq = 1;
  // these layers run without FP8
  LayerNames fp8_off_layers = LayerNames("off");
  // the layers to which fp8_off_gemms, current_tensors and fake_quant apply
  LayerNames override_layers = LayerNames("layers");
  // these GEMMs run in high precision
  Flags<GemmKind> fp8_off_gemms = Flags<GemmKind>();
  // these tensors use current scaling, whatever the recipe
  Flags<TensorKind> current_tensors = Flags<TensorKind>();
  // GEMMs run in high precision, on operands that were quantized and dequantized
  FakeQuant fake_quant = FakeQuant::kOff;
  // the GEMMs whose operands are quantized so
  Flags<GemmKind> fake_quant_gemms = Flags<GemmKind>::all();
  // the operands that are quantized so
  Flags<TensorKind> fake_quant_tensors = Flags<TensorKind>::all();
  // where the ranks compute
  DeviceKind device = DeviceKind::kCpu;
  // ranks are threads of one process, or processes that use NCCL
  TransportKind transport = TransportKind::kThreads;
  // the folder that holds the checkpoint
  std::string scratch;
  // a safetensors file with the first weights and the batches of another trainer's run
  std::string replay;
  // above 0, the seed with which each initial weight is moved by one bf16 ulp
  int64_t perturb = 0;
  // the steps whose tensors are recorded
  std::vector<int64_t> capture;
};

template <typename AnyOptions, typename Visitor>
void for_each_option(AnyOptions& o, const Visitor& visit) {
  visit("layers", o.layers, Limits{.min = 1});
  visit("hidden", o.hidden, Limits{.min = 1});
  visit("heads", o.heads, Limits{.min = 1});
  visit("kv_heads", o.kv_heads, Limits{.min = 0});
  visit("ffn", o.ffn, Limits{.min = 0});
  visit("seq", o.seq, Limits{.min = 1});
  visit("vocab", o.vocab, Limits{.min = 2});
  visit("norm", o.norm, Limits{});
  visit("norm_eps", o.norm_eps, Limits{.min = 0});
  visit("activation", o.activation, Limits{});
  visit("position", o.position, Limits{});
  visit("rope_base", o.rope_base, Limits{.min = 1});
  visit("bias", o.bias, Limits{});
  visit("qk_norm", o.qk_norm, Limits{});
  visit("tied", o.tied, Limits{});
  visit("dropout", o.dropout, Limits{.min = 0});
  visit("label_smoothing", o.label_smoothing, Limits{.min = 0});
  visit("experts", o.experts, Limits{.min = 0, .max = 256});
  visit("topk", o.topk, Limits{.min = 1});
  visit("aux_loss", o.aux_loss, Limits{.min = 0});
  visit("z_loss", o.z_loss, Limits{.min = 0});
  visit("expert_bias", o.expert_bias, Limits{});
  visit("expert_bias_rate", o.expert_bias_rate, Limits{.min = 0});
  visit("shared_ffn", o.shared_ffn, Limits{.min = 0});
  visit("ep", o.ep, Limits{.min = 1, .max = 256});
  visit("expert_tp", o.expert_tp, Limits{.min = 0, .max = 16384});
  visit("dispatcher", o.dispatcher, Limits{});
  visit("grouped_gemm", o.grouped_gemm, Limits{});
  visit("data", o.data, Limits{});
  visit("masked", o.masked, Limits{});
  visit("blank_every", o.blank_every, Limits{.min = 0});
  visit("packed", o.packed, Limits{});
  visit("seed", o.seed, Limits{.min = 0});
  visit("steps", o.steps, Limits{.min = 1});
  visit("micro_batch", o.micro_batch, Limits{.min = 1, .max = 1048576});
  visit("global_batch", o.global_batch, Limits{.min = 1});
  visit("optimizer", o.optimizer, Limits{});
  visit("lr", o.lr, Limits{.min = 0});
  visit("adam_beta1", o.adam_beta1, Limits{.min = 0});
  visit("adam_beta2", o.adam_beta2, Limits{.min = 0});
  visit("adam_eps", o.adam_eps, Limits{.min = 0});
  visit("momentum", o.momentum, Limits{.min = 0});
  visit("weight_decay", o.weight_decay, Limits{.min = 0});
  visit("decay_vectors", o.decay_vectors, Limits{});
  visit("clip", o.clip, Limits{.min = 0});
  visit("loss_scale", o.loss_scale, Limits{.min = 0});
  visit("numerics", o.numerics, Limits{});
  visit("fp8", o.fp8, Limits{});
  visit("fp8_format", o.fp8_format, Limits{});
  visit("fp8_scales", o.fp8_scales, Limits{});
  visit("fp8_block", o.fp8_block, Limits{.min = 1, .max = 1048576});
  visit("fp8_margin", o.fp8_margin, Limits{.min = 0, .max = 127});
  visit("fp8_history", o.fp8_history, Limits{.min = 1, .max = 1048576});
  visit("fp8_algorithm", o.fp8_algorithm, Limits{});
  visit("nvfp4_with", o.nvfp4_with, Limits{});
  visit("bf16_first_layers", o.bf16_first_layers, Limits{.min = 0});
  visit("bf16_last_layers", o.bf16_last_layers, Limits{.min = 0});
  visit("te_scaling", o.te_scaling, Limits{});
  visit("fp8_weight_cache", o.fp8_weight_cache, Limits{});
  visit("expect_tensor_cores", o.expect_tensor_cores, Limits{});
  visit("tp", o.tp, Limits{.min = 1, .max = 16384});
  visit("pp", o.pp, Limits{.min = 1, .max = 16384});
  visit("dp", o.dp, Limits{.min = 1, .max = 16384});
  visit("cp", o.cp, Limits{.min = 1, .max = 16384});
  visit("cp_comm", o.cp_comm, Limits{});
  visit("vpp", o.vpp, Limits{.min = 1, .max = 16384});
  visit("sp", o.sp, Limits{});
  visit("sp_fp8_gather", o.sp_fp8_gather, Limits{});
  visit("overlap", o.overlap, Limits{});
  visit("bucket_size", o.bucket_size, Limits{.min = 1});
  visit("dist_opt", o.dist_opt, Limits{});
  visit("fp8_param_gather", o.fp8_param_gather, Limits{});
  visit("recompute", o.recompute, Limits{});
  visit("offload", o.offload, Limits{});
  visit("stream_delay", o.stream_delay, Limits{.min = 0});
  visit("eval_at", o.eval_at, Limits{.min = 0});
  visit("eval_first", o.eval_first, Limits{});
  visit("save_at", o.save_at, Limits{.min = 0});
  visit("resume_at", o.resume_at, Limits{.min = 0});
  visit("resume_tp", o.resume_tp, Limits{.min = 0, .max = 16384});
  visit("resume_pp", o.resume_pp, Limits{.min = 0, .max = 16384});
  visit("resume_dp", o.resume_dp, Limits{.min = 0, .max = 16384});
  visit("resume_cp", o.resume_cp, Limits{.min = 0, .max = 16384});
  visit("resume_ep", o.resume_ep, Limits{.min = 0, .max = 256});
  visit("resave", o.resave, Limits{});
  visit("resume_optimizer", o.resume_optimizer, Limits{});
  visit("phase", o.phase, Limits{});
  visit("capture_activations", o.capture_activations, Limits{});
  visit("inspect", o.inspect, Limits{});
  visit("inspect_layers", o.inspect_layers, Limits{});
  visit("inspect_tensors", o.inspect_tensors, Limits{});
  visit("inspect_start", o.inspect_start, Limits{.min = 1});
  visit("inspect_end", o.inspect_end, Limits{.min = 0});
  visit("inspect_freq", o.inspect_freq, Limits{.min = 1});
  visit("fp8_off_layers", o.fp8_off_layers, Limits{.one_name = true});
  visit("override_layers", o.override_layers, Limits{.one_name = true});
  visit("fp8_off_gemms", o.fp8_off_gemms, Limits{});
  visit("current_tensors", o.current_tensors, Limits{});
  visit("fake_quant", o.fake_quant, Limits{});
  visit("fake_quant_gemms", o.fake_quant_gemms, Limits{});
  visit("fake_quant_tensors", o.fake_quant_tensors, Limits{});
  visit("device", o.device, Limits{});
  visit("transport", o.transport, Limits{});
  visit("scratch", o.scratch, Limits{});
  visit("replay", o.replay, Limits{});
  visit("perturb", o.perturb, Limits{.min = 0});
  visit("capture", o.capture, Limits{});
}

// Throws, with the reason and the remedy. Each value must be within its limits.
void refuse_invalid(const Options& o);

// With each option that the others leave idle at its default.
Options without_idle(const Options& o);

}  // namespace reference
