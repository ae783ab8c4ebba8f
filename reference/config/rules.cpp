// Generated from options.toml by ci/generate-options. Do not edit.
// clang-format off
#include "base/error.h"
#include "config/options.h"

namespace reference {

void refuse_invalid(const Options& o) {
  if ((o.hidden % o.heads) != 0)
    fail("a hidden size of ", o.hidden, " cannot be split into ", o.heads, " heads; choose heads that divides hidden");
  if ((o.kv_heads > 0) && ((o.heads % o.kv_heads) != 0))
    fail(o.heads, " heads cannot share ", o.kv_heads, " key and value heads equally; choose a kv_heads that divides heads");
  if ((o.position == Position::kRope) && (((o.hidden / o.heads) % 2) != 0))
    fail("RoPE turns pairs of features, and a head has ", o.hidden / o.heads, "; make hidden / heads even");
  if (o.dropout >= 1)
    fail("dropout is a probability, and ", o.dropout, " leaves nothing; set it below 1");
  if (o.label_smoothing >= 1)
    fail("label_smoothing is a probability, and ", o.label_smoothing, " leaves no label; set it below 1");
  if ((o.experts > 0) && ((o.seq % (o.cp * o.tp)) != 0))
    fail("each of the cp * tp ranks routes an equal share of the ", o.seq, " tokens; make seq a multiple of cp * tp");
  if ((o.experts > 0) && (o.topk > o.experts))
    fail("a token cannot go to ", o.topk, " of ", o.experts, " experts; lower topk, or raise experts");
  if ((o.experts > 0) && ((o.shared_ffn % o.tp) != 0))
    fail("the shared expert is split over the tensor-parallel ranks; make shared_ffn a multiple of tp");
  if ((o.ep > 1) && ((o.experts == 0) || ((o.experts % o.ep) != 0)))
    fail(o.experts, " experts cannot be dealt to ", o.ep, " ranks; make experts a multiple of ep");
  if ((o.expert_tp == 0) && (((o.cp * o.dp) % o.ep) != 0))
    fail("ep takes its ", o.ep, " ranks from cp * dp, which is ", o.cp * o.dp, "; raise dp or cp, or set expert_tp below tp");
  if ((o.experts > 0) && (o.expert_tp > 0) && ((((o.tp * o.cp) * o.dp) % (o.expert_tp * o.ep)) != 0))
    fail("expert_tp * ep takes its ", o.expert_tp * o.ep, " ranks from tp * cp * dp, which is ", (o.tp * o.cp) * o.dp, "; make the first divide the second");
  if ((o.experts > 0) && (o.expert_tp > 0) && (((o.ffn % o.expert_tp) != 0) || ((o.ffn == 0) && (((4 * o.hidden) % o.expert_tp) != 0))))
    fail("each expert's width is split over ", o.expert_tp, " ranks; make ffn a multiple of expert_tp");
  if ((!o.data.empty()) && (o.vocab < 256))
    fail("text is read as bytes, and vocab is ", o.vocab, "; set vocab to 256 or more");
  if ((o.blank_every == 1) || ((o.blank_every > 0) && (o.global_batch == 1)))
    fail("a step would have no token that counts; make blank_every and global_batch at least 2");
  if ((o.global_batch % (o.micro_batch * o.dp)) != 0)
    fail("a global batch of ", o.global_batch, " cannot be dealt to the data-parallel ranks in microbatches of ", o.micro_batch, "; make global_batch a multiple of micro_batch * dp");
  if ((o.optimizer != OptimizerKind::kSgd) && ((o.adam_beta1 >= 1) || (o.adam_beta2 >= 1)))
    fail("with a beta of 1 or more, Adam never takes in a gradient; set both below 1");
  if ((o.optimizer != OptimizerKind::kSgd) && (o.adam_eps == 0))
    fail("Adam would divide by 0 where a gradient is 0; set adam_eps above 0");
  if ((o.optimizer != OptimizerKind::kAdamw) && (o.momentum >= 1))
    fail("with a momentum of ", o.momentum, ", no gradient is ever forgotten; set it below 1");
  if (o.loss_scale == 0)
    fail("a loss scale of 0 leaves no gradient; set it above 0");
  if ((o.fp8 != RecipeKind::kOff) && (o.bf16_first_layers >= (o.layers - o.bf16_last_layers)))
    fail("bf16_first_layers and bf16_last_layers leave no layer in FP8; lower them, or set fp8 to off");
  if ((o.fp8 == RecipeKind::kDelayed) && (o.numerics == NumericsKind::kNative) && (o.fp8_margin > 60))
    fail("with a margin of ", o.fp8_margin, ", the product of a GEMM's two inverse scales can overflow fp32; use at most 60, or exact numerics");
  if ((o.fp8 == RecipeKind::kNvfp4) && (o.nvfp4_with.has(Nvfp4Technique::kHadamard)) && o.sp && o.sp_fp8_gather && (o.tp > 1) && (((o.micro_batch * o.seq) % (16 * o.tp)) != 0))
    fail("the Hadamard transform mixes 16 tokens, and each rank casts ", (o.micro_batch * o.seq) / o.tp, "; make micro_batch * seq a multiple of 16 * tp, or turn sp_fp8_gather off");
  if ((o.fp8 == RecipeKind::kNvfp4) && (o.nvfp4_with.has(Nvfp4Technique::kHadamard)) && (o.cp > 1) && (((o.seq % (32 * o.cp)) != 0) || (o.sp && o.sp_fp8_gather && (((o.micro_batch * o.seq) % ((16 * o.cp) * o.tp)) != 0))))
    fail("the Hadamard transform mixes 16 tokens, and a context-parallel chunk has ", o.seq / (2 * o.cp), "; make seq a multiple of 32 * cp * tp, or take hadamard out of nvfp4_with");
  if ((o.fp8 == RecipeKind::kNvfp4) && (o.nvfp4_with.has(Nvfp4Technique::kHadamard)) && (o.experts > 0) && (((o.expert_tp > 0) && (((o.expert_tp * o.ep) % (o.tp * o.cp)) != 0)) || ((o.expert_tp == 0) && ((o.ep % o.cp) != 0))))
    fail("the Hadamard transform mixes 16 tokens, and an expert's replicas would share those of a microbatch; make expert_tp * ep a multiple of tp * cp, or take hadamard out of nvfp4_with");
  if (o.te_scaling && (o.fp8 == RecipeKind::kDelayed) && !o.fp8_weight_cache)
    fail("without the cache, TransformerEngine's delayed scaling gives a weight new bytes in each microbatch; turn fp8_weight_cache on");
  if ((o.heads % o.tp) != 0)
    fail(o.heads, " heads cannot be split over ", o.tp, " tensor-parallel ranks; choose a tp that divides heads");
  if ((o.kv_heads > 0) && ((o.kv_heads % o.tp) != 0) && ((o.tp % o.kv_heads) != 0))
    fail("kv_heads, ", o.kv_heads, ", is neither a multiple nor a divisor of tp; change one of them");
  if ((((2 * o.kv_heads) * (o.hidden / o.heads)) % o.tp) != 0)
    fail("the key and value features cannot be split over tp ranks; raise kv_heads or hidden, or lower tp");
  if (((o.ffn % o.tp) != 0) || ((o.vocab % o.tp) != 0))
    fail("ffn and vocab are split over the tensor-parallel ranks; make both multiples of tp");
  if ((o.layers % (o.pp * o.vpp)) != 0)
    fail(o.layers, " layers cannot be split evenly over the pipeline's stages and chunks; make layers a multiple of pp * vpp");
  if ((((o.tp * o.cp) * o.pp) * o.dp) > 16384)
    fail("tp * cp * pp * dp is ", ((o.tp * o.cp) * o.pp) * o.dp, "; use at most 16384");
  if ((o.cp > 1) && ((o.seq % (2 * o.cp)) != 0))
    fail(o.seq, " tokens cannot be cut into two chunks for each of ", o.cp, " ranks; make seq a multiple of 2 * cp");
  if ((o.cp > 1) && (o.cp_comm == ContextComm::kA2a) && (((o.heads % (o.tp * o.cp)) != 0) || ((o.kv_heads % (o.tp * o.cp)) != 0)))
    fail("all-to-all context parallelism splits the heads over tp * cp ranks; make heads and kv_heads multiples of tp * cp, or choose another cp_comm");
  if ((o.vpp > 1) && (o.pp == 1))
    fail("vpp interleaves pipeline stages, and there is only one; set pp above 1, or vpp to 1");
  if ((o.vpp > 1) && ((o.global_batch % ((o.micro_batch * o.dp) * o.pp)) != 0))
    fail("an interleaved pipeline takes its microbatches in groups of pp; make global_batch a multiple of micro_batch * dp * pp");
  if (o.sp && ((o.seq % (o.cp * o.tp)) != 0))
    fail("sequence parallelism cannot split ", o.seq, " tokens over cp * tp ranks; make seq a multiple of cp * tp, or turn sp off");
  if (o.fp8_param_gather && !o.dist_opt)
    fail("only the distributed optimizer gathers parameters; turn dist_opt on, or fp8_param_gather off");
  if (o.fp8_param_gather && (o.fp8 == RecipeKind::kOff))
    fail("there are no FP8 parameters to gather without an FP8 recipe; choose a recipe with fp8, or turn fp8_param_gather off");
  if ((o.eval_at > o.steps) || (o.save_at > o.steps) || (o.resume_at >= o.steps))
    fail("the run ends at step ", o.steps, ", too early for eval_at, save_at or resume_at; raise steps; a resume needs a step after it");
  if ((o.resume_at == 0) && ((((((o.resume_tp + o.resume_pp) + o.resume_dp) + o.resume_cp) + o.resume_ep) > 0) || !o.resume_optimizer || o.resave))
    fail("resave and the other resume_ keys describe a resume, and there is none; set resume_at");
  if (o.te_scaling && (o.fp8 == RecipeKind::kDelayed) && (o.resume_ep > 0) && (o.resume_ep != o.ep))
    fail("TransformerEngine shares delayed amaxes among experts by their place on a rank, which another ep changes; turn te_scaling off, or keep ep");
  if ((o.phase != Phase::kWhole) && (o.resume_at == 0))
    fail("phase names a launch of a resume, and there is none; leave it out, and set resume_at");
  if ((o.phase == Phase::kWhole) && (o.resume_at > 0))
    fail("resume_at takes two launches; set phase to save, and then to resume");
  if (o.inspect && ((o.inspect_start > o.steps) || ((o.inspect_end > 0) && (o.inspect_end < o.inspect_start))))
    fail("no step is left to inspect; change inspect_start or inspect_end");
  if (o.inspect && ((o.inspect_tensors == Flags<TensorKind>()) || (o.inspect_layers == LayerNames("off"))))
    fail("no tensor is left to inspect; change inspect_tensors or inspect_layers");
  if ((o.override_layers == LayerNames("off")) && ((o.fake_quant != FakeQuant::kOff) || ((o.fp8 != RecipeKind::kOff) && (o.fp8_off_gemms != Flags<GemmKind>()))))
    fail("override_layers leaves no layer for fake_quant or fp8_off_gemms; name some layers, or turn those off");
  if ((o.transport == TransportKind::kNccl) && (o.device != DeviceKind::kCuda))
    fail("the nccl transport needs a GPU; set device to cuda");
  if ((o.scratch.empty()) && ((o.phase != Phase::kWhole) || (o.save_at > 0)))
    fail("a checkpoint needs a folder; set scratch");
}

Options without_idle(const Options& o) {
  const Options defaults;
  Options result = o;
  if (o.position != Position::kRope) result.rope_base = defaults.rope_base;
  if (o.experts == 0) result.topk = defaults.topk;
  if (o.experts == 0) result.aux_loss = defaults.aux_loss;
  if (o.experts == 0) result.z_loss = defaults.z_loss;
  if (o.experts == 0) result.expert_bias = defaults.expert_bias;
  if ((o.experts == 0) || !o.expert_bias) result.expert_bias_rate = defaults.expert_bias_rate;
  if (o.experts == 0) result.shared_ffn = defaults.shared_ffn;
  if (o.experts == 0) result.expert_tp = defaults.expert_tp;
  if (o.experts == 0) result.dispatcher = defaults.dispatcher;
  if (o.experts == 0) result.grouped_gemm = defaults.grouped_gemm;
  if (o.optimizer == OptimizerKind::kSgd) result.adam_beta1 = defaults.adam_beta1;
  if (o.optimizer == OptimizerKind::kSgd) result.adam_beta2 = defaults.adam_beta2;
  if (o.optimizer == OptimizerKind::kSgd) result.adam_eps = defaults.adam_eps;
  if (o.optimizer == OptimizerKind::kAdamw) result.momentum = defaults.momentum;
  if (o.fp8 == RecipeKind::kOff || o.fp8 == RecipeKind::kNvfp4) result.fp8_format = defaults.fp8_format;
  if (o.fp8 != RecipeKind::kCurrent && o.fp8 != RecipeKind::kRowwise && o.fp8 != RecipeKind::kBlock) result.fp8_scales = defaults.fp8_scales;
  if (o.fp8 != RecipeKind::kBlock) result.fp8_block = defaults.fp8_block;
  if (o.fp8 != RecipeKind::kDelayed) result.fp8_margin = defaults.fp8_margin;
  if (o.fp8 != RecipeKind::kDelayed) result.fp8_history = defaults.fp8_history;
  if (o.fp8 != RecipeKind::kDelayed) result.fp8_algorithm = defaults.fp8_algorithm;
  if (o.fp8 != RecipeKind::kNvfp4) result.nvfp4_with = defaults.nvfp4_with;
  if (o.fp8 == RecipeKind::kOff) result.bf16_first_layers = defaults.bf16_first_layers;
  if (o.fp8 == RecipeKind::kOff) result.bf16_last_layers = defaults.bf16_last_layers;
  if (o.fp8 != RecipeKind::kDelayed && o.fp8 != RecipeKind::kCurrent) result.te_scaling = defaults.te_scaling;
  if ((o.fp8 == RecipeKind::kOff) && (o.fake_quant == FakeQuant::kOff)) result.fp8_weight_cache = defaults.fp8_weight_cache;
  if (o.cp == 1) result.cp_comm = defaults.cp_comm;
  if (o.tp == 1) result.sp = defaults.sp;
  if (!o.sp) result.sp_fp8_gather = defaults.sp_fp8_gather;
  if (!o.inspect) result.inspect_layers = defaults.inspect_layers;
  if (!o.inspect) result.inspect_tensors = defaults.inspect_tensors;
  if (!o.inspect) result.inspect_start = defaults.inspect_start;
  if (!o.inspect) result.inspect_end = defaults.inspect_end;
  if (!o.inspect) result.inspect_freq = defaults.inspect_freq;
  if (o.fp8 == RecipeKind::kOff) result.fp8_off_layers = defaults.fp8_off_layers;
  if (o.fp8 == RecipeKind::kOff) result.fp8_off_gemms = defaults.fp8_off_gemms;
  if (o.fp8 == RecipeKind::kOff) result.current_tensors = defaults.current_tensors;
  if (o.fake_quant == FakeQuant::kOff) result.fake_quant_gemms = defaults.fake_quant_gemms;
  if (o.fake_quant == FakeQuant::kOff) result.fake_quant_tensors = defaults.fake_quant_tensors;
  return result;
}

}  // namespace reference
