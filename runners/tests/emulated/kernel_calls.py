"""Calls of TransformerEngine's kernels on fixed inputs, for the real module or for the emulation.

Each call yields (label, results). They are compared bit for bit, unless it states a `floor`: the
error, relative to a result's largest value, that a kernel may have beyond its output's rounding.
"""

import itertools

import torch
import transformer_engine.pytorch as te
import transformer_engine_torch as tex
from transformer_engine.pytorch.attention.rope import (
    apply_fused_qkv_rotary_pos_emb,
    apply_rotary_pos_emb,
)
from transformer_engine.pytorch.cpp_extensions import general_gemm, general_grouped_gemm
from transformer_engine.pytorch.router import (
    fused_compute_score_for_moe_aux_loss,
    fused_moe_aux_loss,
    fused_topk_with_score_function,
)

E4M3, E5M2 = te.DType.kFloat8E4M3, te.DType.kFloat8E5M2
BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
FP32_MATH = 1e-5
TENSOR_CORES = 5e-4  # they keep 14 bits of a sum of FP8 products
HALF_PRODUCTS = 2**-7  # attention rounds its probabilities to 16 bits, as it does its output

CALLS = {}


def call(floor=None, capability=9):
    def register(function):
        CALLS[function.__name__] = (function, floor, capability)
        return function

    return register


def integers(high, *shape, seed=0):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(seed))


def values(*shape, seed=0, dtype=BF16, octaves=1, size=1.0):
    """Built from integers, so that every machine has the same bits."""
    uniform = (integers(2**24, *shape, seed=seed) - 2**23).double() / 2**22
    return (uniform / (1 << integers(octaves, *shape, seed=seed + 1)) * size).to(dtype).cuda()


def leaf(*shape, **options):
    return values(*shape, **options).requires_grad_()


def floats(*numbers):
    return torch.tensor(numbers, dtype=FP32, device="cuda")


def int32(*numbers):
    return torch.tensor(numbers, dtype=torch.int32, device="cuda")


def zeros(*shape, dtype=FP32):
    return torch.zeros(shape, dtype=dtype, device="cuda")


def with_grads(outputs, *inputs):
    outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    seeds = [values(*out.shape, seed=90 + n).to(out.dtype) for n, out in enumerate(outputs)]
    return [*outputs, *torch.autograd.grad(outputs, inputs, seeds)]


def delayed(dtype=E4M3, scale=37.3):
    return te.Float8Quantizer(floats(scale), floats(0.0), dtype)


def current(dtype=E4M3, **options):
    return te.Float8CurrentScalingQuantizer(dtype, "cuda", **options)


def block(dtype=E4M3, dim=1, **options):
    return te.Float8BlockQuantizer(
        dtype, rowwise=True, columnwise=True, block_scaling_dim=dim, **options
    )


def parts(tensor, quantizer=None):
    """A quantized tensor's bytes and scales, less the scales' padding, which is never written."""
    if hasattr(tensor, "_transpose"):
        amax = [quantizer.amax] if isinstance(quantizer, te.Float8Quantizer) else []
        return [tensor._data, tensor._transpose, tensor._scale_inv, *amax]
    if not hasattr(tensor, "_is_2D_scaled"):
        return [tensor]
    rows, columns = tensor._rowwise_data.flatten(0, -2).shape
    across, down = (
        (-(-columns // 128), -(-rows // 128)) if tensor._is_2D_scaled else (rows, columns)
    )
    scales = tensor._rowwise_scale_inv[:, :across], tensor._columnwise_scale_inv[:, :down]
    return [tensor._rowwise_data, tensor._columnwise_data, *scales]


def hard_inputs():
    every_bf16 = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(BF16).cuda().view(256, 256)
    yield "every finite bf16", every_bf16.nan_to_num(0, 0, 0)
    for dtype in (BF16, FP16, FP32):
        yield f"{dtype}", values(2, 80, 144, dtype=dtype, octaves=20)
    yield "zeros", zeros(32, 32, dtype=BF16)
    yield "tiny", values(32, 32, dtype=FP32, size=2.0**-122)
    for special in ("inf", "nan"):
        tensor = values(32, 32)
        tensor[3, 5] = float(special)
        yield special, tensor


@call()
def casts():
    makers = {
        "delayed": delayed,
        "delayed at scale 1": lambda dtype: delayed(dtype, 1.0),
        "current": current,
        "current pow2": lambda dtype: current(dtype, force_pow_2_scales=True, amax_epsilon=1e-3),
        "block 1x128": block,
        "block 128x128": lambda dtype: block(dtype, 2),
        "block 1x128 fp32 scales": lambda dtype: block(dtype, force_pow_2_scales=False),
        "block 128x128 fp32 scales": lambda dtype: block(dtype, 2, force_pow_2_scales=False),
    }
    for (name, make), dtype in itertools.product(makers.items(), (E4M3, E5M2)):
        for what, tensor in hard_inputs():
            quantizer = make(dtype)
            yield f"{name}, {dtype.name}, {what}", parts(quantizer(tensor), quantizer)


@call()
def other_casts():
    x, y = values(256, 128, octaves=8), values(256, 128, seed=2, size=3.0)
    for make in (delayed, current, block):
        quantizer, name = make(), make.__name__
        tensor = quantizer(x)
        quantizer.update_quantized(y, tensor, noop_flag=floats(1.0))
        yield f"{name}, skipped update", [part.clone() for part in parts(tensor, quantizer)]
        yield f"{name}, update", parts(quantizer.update_quantized(y, tensor), quantizer)
        yield f"{name}, with the bias's gradient", parts(tex.bgrad_quantize(x, make())[1])
        split = tex.split_quantize(x, [128, 16, 112], [make() for _ in range(3)])
        yield f"{name}, split", [part for tensor in split for part in parts(tensor)]
    for dtype in (te.DType.kBFloat16, te.DType.kFloat16, te.DType.kFloat32):
        yield f"dequantize to {dtype.name}", [tex.dequantize(current()(x), dtype)]
    data = current()(x)._data.view(4, 64, 128)
    yield (
        "transposes",
        [tex.fp8_transpose(data, E4M3, out=None), tex.swap_first_dims(data, out=None)],
    )


@call()
def scale_updates():
    for algorithm, dtype, margin, length in itertools.product(
        ("max", "most_recent"), (E4M3, E5M2), (0, 3), (1, 5)
    ):
        histories, scales = [zeros(length, 3), zeros(length, 6)], [zeros(3) + 1, zeros(6) + 1]
        results = []
        for step in range(8):
            amaxes = values(9, seed=step, dtype=FP32, octaves=30).abs()
            amaxes[step], amaxes[-1] = 0, [1, 0, float("inf"), 2, 1e-42, 0, float("nan"), 3][step]
            histories[0][0], histories[1][0] = (amaxes / 2).split([3, 6])
            reduced = amaxes if step % 2 else amaxes * 0
            tex.fused_amax_and_scale_update_after_reduction(
                reduced, histories, scales, algorithm, dtype, margin
            )
            results += [torch.cat(histories, 1), torch.cat(scales)]
        yield f"{algorithm}, {dtype.name}, margin {margin}, length {length}", results


FRAGMENTS = ((0, 256 * 384), (1000, 50002), (50002, 256 * 384))


def fragments():
    weight = values(256, 384, octaves=12).flatten()
    return [(f"from {start}", weight[start:stop].clone(), start) for start, stop in FRAGMENTS]


@call()
def fp8_fragments():
    for (what, fragment, start), is_pow2 in itertools.product(fragments(), (False, True)):
        amax, amaxes, scales, inverses = zeros(1), zeros(2, 4), zeros(2, 4), zeros(2, 4)
        tex.compute_amax(fragment, amax)
        tex.fp8_block_scaling_compute_partial_amax(fragment, amaxes, 256, 384, start, 128)
        lists = [[amaxes], [scales], [inverses]]
        tex.multi_tensor_compute_scale_and_scale_inv(2048, int32(0), lists, 448.0, is_pow2, 0.0)
        # The kernel also writes beside its fragment, where the gather that follows overwrites it.
        data = zeros(256 * 384, dtype=torch.uint8)[start : start + len(fragment)]
        tex.fp8_block_scaling_partial_cast(fragment, data, scales, 256, 384, start, 128, E4M3)
        yield f"{what}, pow2 {is_pow2}", [amax, amaxes, scales, inverses, data]


@call()
def mxfp8_fragments():
    for what, fragment, start in fragments():
        amaxes = [zeros(256, 12, dtype=BF16), zeros(8, 384, dtype=BF16)]
        scales = [torch.zeros_like(amax, dtype=torch.uint8) for amax in amaxes]
        data = [zeros(len(fragment), dtype=torch.uint8) for _ in range(2)]
        tex.mxfp8_scaling_compute_partial_amax(fragment, *amaxes, 256, 384, start)
        tex.multi_tensor_compute_scale_inv_e8m0(2048, None, [amaxes, scales])
        tex.mxfp8_scaling_partial_cast(fragment, *data, *scales, 256, 384, start)
        yield what, [*amaxes, *scales, *data]
    amaxes = torch.arange(0x7F81, dtype=torch.int16).view(BF16).cuda()
    scales = torch.zeros_like(amaxes, dtype=torch.uint8)
    tex.multi_tensor_compute_scale_inv_e8m0(2048, None, [[amaxes], [scales]])
    yield "the scale of every amax", [scales]


@call()
def nvfp4_fragment_scales():
    for what, fragment, start in fragments():
        amaxes, amax, scale, kept = zeros(16, 24), zeros(1), zeros(1), zeros(1)
        by_row, by_column = zeros(256, 24, dtype=torch.uint8), zeros(384, 16, dtype=torch.uint8)
        lists = [fragment], [amaxes], [amax], [256], [384], [start]
        tex.nvfp4_multi_tensor_compute_partial_amax(*lists, 16)
        tex.nvfp4_compute_global_scale(amax, scale)
        lists = [amaxes], [amax], [zeros(16, 24)], [by_row], [kept], [16], [24], [256]
        tex.nvfp4_multi_tensor_fused_scale(*lists, 16)
        data, transposed = integers(256, 256, 192).byte().cuda(), zeros(384, 128, dtype=torch.uint8)
        tex.nvfp4_2d_multi_tensor_transpose(
            [data], [transposed], [by_row], [by_column], [256], [384]
        )
        yield what, [amaxes, amax, scale, kept, by_row, by_column, transposed]


@call()
def swizzles():
    for quantizer in (te.MXFP8Quantizer(E4M3), te.NVFP4Quantizer()):
        tensor = quantizer.make_empty((256, 384), dtype=BF16, device="cuda")
        for scales in (tensor._rowwise_scale_inv, tensor._columnwise_scale_inv):
            scales.copy_(integers(120, *scales.shape))
        tex.swizzle_scales_for_gemm_(tensor)
        yield type(quantizer).__name__, [tensor._rowwise_scale_inv, tensor._columnwise_scale_inv]


@call()
def grouped_casts():
    x, sizes = values(512, 256, octaves=8), torch.tensor([128, 256, 128]).cuda()
    for name, quantizer in {
        "current": current(),
        "1x128": block(),
        "128x128": block(dim=2),
    }.items():
        members = tex.group_quantize(x, quantizer, 3, sizes).split_into_quantized_tensors()
        yield name, [part for member in members for part in parts(member)]
    options = {"strides": [1, 7], "include_leading_zero": [False, True]}
    _, offsets = tex.splits_to_offsets_multi(
        sizes, x.device, **options, dtypes=[torch.int32, torch.int64]
    )
    yield "offsets", [*offsets, tex.splits_to_offsets(sizes, 3)]


@call(capability=10)
def blackwell_casts():
    rht = {"with_rht": True, "with_post_rht_amax": True}
    for name, quantizer in {
        "mxfp8": te.MXFP8Quantizer(E4M3),
        "nvfp4": te.NVFP4Quantizer(),
        "nvfp4 16x16": te.NVFP4Quantizer(with_2d_quantization=True),
        "nvfp4 with the Hadamard transform": te.NVFP4Quantizer(**rht),
    }.items():
        tensor = quantizer(values(128, 256, octaves=12))
        yield name, [value for value in tensor.get_metadata().values() if torch.is_tensor(value)]


def gemm_operands(layout):
    a, b = {"TN": ((128, 256), (384, 256)), "NN": ((256, 128), (384, 256))}.get(
        layout, ((256, 128), (256, 384))
    )
    return values(*a, seed=3), values(*b, seed=5)


@call(TENSOR_CORES)
def gemms():
    recipes = {
        "bf16": (lambda x: x, lambda x: x),
        "delayed": (delayed(), delayed(E5M2)),
        "current": (current(), current()),
        "block": (block(dim=2), block()),
        "block, fp32 scales": (block(force_pow_2_scales=False), block(force_pow_2_scales=False)),
    }
    for (name, casts), layout in itertools.product(recipes.items(), ("TN", "NN", "NT")):
        a, b = (cast(x) for cast, x in zip(casts, gemm_operands(layout), strict=True))
        options = {"layout": layout, "use_split_accumulator": True}
        bias = values(128, seed=7) if layout == "TN" else None
        yield f"{name}, {layout}", general_gemm(a, b, BF16, bias=bias, **options)[:1]
        out = values(384, 128, seed=9, dtype=FP32, size=9.0)
        general_gemm(a, b, FP32, out=out, accumulate=True, alpha=0.5, beta=2.0, **options)
        yield f"{name}, {layout}, accumulated", [out]
        if layout == "TN":
            out = zeros(768, 128, dtype=BF16)
            grouped = {"m_splits": [384, 384], "single_output": True, "use_bias": True}
            general_grouped_gemm(
                [a, a], [b, b], [out], [None] * 2, BF16, bias=[bias, -bias], **grouped, **options
            )
            yield f"{name}, grouped", [out]
    a, b = gemm_operands("NT")
    yield "bias's gradient", general_gemm(a, b, BF16, layout="NT", grad=True, bias=b[0])[:2]
    a, b = gemm_operands("TN")
    out, _, before, _ = general_gemm(a / 8, b, BF16, gelu=True, bias=values(128))
    yield "GELU", [out, before]
    options = {"layout": "NN", "grad": True, "gelu": True, "gelu_in": values(384, 128)}
    yield "GELU's derivative", general_gemm(*gemm_operands("NN"), BF16, **options)[:1]


@call()
def refusals():
    """Which calls raise. What a GPU refuses must not pass without one."""
    a, b = gemm_operands("TN")
    attempts = {
        "E5M2 by E5M2": lambda: general_gemm(current(E5M2)(a), current(E5M2)(b), BF16),
        "FP8 by bf16": lambda: general_gemm(current()(a), b, BF16),
        "fp32 by bf16": lambda: general_gemm(a.float(), b, BF16),
        "two recipes": lambda: general_gemm(current()(a), block()(b), BF16),
        "two square blocks": lambda: general_gemm(block(dim=2)(a), block(dim=2)(b), BF16),
        "inner size of 8": lambda: general_gemm(current()(a[:, :8]), current()(b[:, :8]), BF16),
        "no transpose": lambda: general_gemm(
            current(columnwise=False)(a), current()(b[:, :128]), BF16, layout="NN"
        ),
        "only a transpose": lambda: current(rowwise=False)(a),
        "no quantizer": lambda: tex.dbias_dgelu(a, a, None),
        "quantized twice": lambda: tex.quantize(current()(a), current()),
    }
    for name, attempt in attempts.items():
        try:
            attempt()
            yield name, [torch.tensor(False)]
        except RuntimeError:
            yield name, [torch.tensor(True)]


def fused_casts():
    yield from {"bf16": None, "delayed": delayed(), "current": current(), "block": block()}.items()


@call(FP32_MATH)
def norms():
    x, dy, gain, bias = values(128, 256), values(128, 256, seed=2), values(256), values(256, seed=4)
    for is_centered in (False, True):
        for name, quantizer in fused_casts():
            ending = (1e-5, None, quantizer, te.DType.kBFloat16, 0, is_centered)
            out, mean, layer = tex.layernorm_fwd(x, gain, bias, *ending)
            yield f"layer, {name}, {is_centered}", [*parts(out), mean, layer]
            out, _, rms = tex.rmsnorm_fwd(x, gain, *ending)
            yield f"rms, {name}, {is_centered}", [*parts(out, quantizer), rms]
        ending = (gain, 0, is_centered)
        yield f"layer backward, {is_centered}", tex.layernorm_bwd(dy, x, mean, layer, *ending)
        yield f"rms backward, {is_centered}", tex.rmsnorm_bwd(dy, x, rms, *ending)
        yield f"rms backward and add, {is_centered}", tex.rmsnorm_bwd_add(dy, x, -x, rms, *ending)


@call(FP32_MATH)
def activations():
    x, dy = values(64, 256, size=4.0), values(64, 256, seed=2)
    half, scales = dy[:, :128].contiguous(), values(64, seed=4)
    ungated = ("gelu", "qgelu", "relu", "srelu", "silu")
    for name in (*ungated, "glu", "geglu", "qgeglu", "reglu", "sreglu", "swiglu", "situglu"):
        for recipe, quantizer in fused_casts():
            if recipe not in ("bf16", "delayed") and name not in ("gelu", "swiglu"):
                continue
            results = parts(getattr(tex, name)(x, quantizer))
            results += parts(
                getattr(tex, f"d{name}")(dy if name in ungated else half, x, quantizer)
            )
            if name in ungated and quantizer is not None:
                bias_grad, dx = getattr(tex, f"dbias_d{name}")(dy, x, quantizer)
                results += [bias_grad, *parts(dx, quantizer)]
            yield f"{name}, {recipe}", results
    limits = (3.0, 1.702, 0.5)
    yield (
        "clamped",
        [tex.clamped_swiglu(x, None, *limits), tex.clamped_dswiglu(half, x, None, *limits)],
    )
    for name, backward, grad, settings in (
        ("swiglu", "dswiglu", half, (0,)),
        ("swiglu", "dswiglu", half, (32,)),
        ("clamped_swiglu", "clamped_dswiglu", half, (*limits, 32)),
        ("situglu", "dsituglu", half, (4.0, 25.0, 0)),
        ("srelu", "dsrelu", dy, ()),
    ):
        out = getattr(tex, f"scaled_{name}")(x, scales, None, *settings)
        grads = getattr(tex, f"scaled_{backward}")(grad, x, scales, None, *settings, True)
        yield f"scaled {name} {settings}", [out, *grads]
    yield "bias's gradient", tex.bgrad_quantize(dy, current())[:1]
    yield "dropout's gradient", [tex.dropout_bwd(dy, integers(256, 64 * 32).byte().cuda(), 0.25)]


@call(FP32_MATH)
def softmaxes():
    x, dy = values(2, 4, 32, 32, size=4.0), values(2, 4, 32, 32, seed=2)
    mask = (integers(3, 2, 1, 32, 32) == 0).cuda()
    mask[0, 0, 5] = True
    for name, inputs in {
        "": (x,),
        "_masked": (x, mask),
        "_upper_triang_masked": (x.flatten(0, 1),),
        "_aligned_causal_masked": (x[:, :, :16].contiguous(),),
    }.items():
        out = getattr(tex, f"scaled{name}_softmax_forward")(*inputs, 0.7)
        saved = values(*out.shape, seed=4).abs() * (out != 0)
        grad = dy.flatten()[: out.numel()].view(out.shape).clone()
        yield (
            name or "plain",
            [out, getattr(tex, f"scaled{name}_softmax_backward")(grad, saved, 0.7)],
        )


@call(FP32_MATH)
def ropes():
    angles = values(80, 1, 1, 16, dtype=FP32, size=3.0)
    for format_, interleaved, cp in itertools.product(
        ("sbhd", "bshd", "thd"), (False, True), (1, 2)
    ):
        x = leaf(*{"sbhd": (16, 2), "bshd": (2, 16), "thd": (24,)}[format_], 3, 24)
        options = {"cp_size": cp, "cp_rank": cp - 1, "interleaved": interleaved, "fused": True}
        options["cu_seqlens"] = int32(0, 8 * cp, 24 * cp) if format_ == "thd" else None
        options["start_positions"] = int32(3, 9) if cp == 1 else None
        out = apply_rotary_pos_emb(x, angles, format_, **options)
        yield f"{format_}, interleaved {interleaved}, cp {cp}", with_grads(out, x)
    qkv = leaf(16, 2, 2, 128)
    outs = apply_fused_qkv_rotary_pos_emb(qkv, angles, -angles, [64, 32, 32])
    yield "q, k and v at once", with_grads(outs, qkv)


@call(HALF_PRODUCTS)
def attention():
    from transformer_engine.pytorch.cpp_extensions import fused_attn

    ends, padded = int32(0, 20, 52), int32(0, 24, 64)
    for name, (axes, mask, options) in {
        "causal": ("sbhd", "causal", {}),
        "no mask": ("bshd", "no_mask", {}),
        "padding": ("bshd", "padding", {}),
        "window": ("bshd", "causal", {"window_size": (7, 0)}),
        "bottom right": ("bshd", "causal_bottom_right", {}),
        "alibi": ("bshd", "causal", {"attn_bias_type": "alibi"}),
        "bias": ("bshd", "no_mask", {"attn_bias_type": "post_scale_bias"}),
        "sink": ("bshd", "causal", {"softmax_type": "learnable"}),
        "packed": ("thd", "padding_causal", {}),
    }.items():
        layout, length = "_".join([axes] * 3), 64
        tokens = {"sbhd": (length, 2), "bshd": (2, length), "thd": (length,)}[axes]
        q, k, v = (values(*tokens, heads, 32, seed=n) for n, heads in ((0, 6), (2, 2), (4, 2)))
        q = q[:, :32].contiguous() if name == "bottom right" else q
        longest = 32 if name == "bottom right" else length
        lengths = (ends, ends) if name in ("padding", "packed") else (None, None)
        lengths = [
            int32(0, size, 2 * size) if given is None else given
            for given, size in zip(lengths, (longest, length), strict=True)
        ]
        options |= {"qkv_layout": layout, "o_format": axes, "attn_mask_type": mask}
        if name == "packed":
            options |= {"cu_seqlens_q_padded": padded, "cu_seqlens_kv_padded": padded}
        learned = {
            "bias": {"attn_bias": values(1, 6, length, length)},
            "sink": {"softmax_offset": values(1, 6, 1, 1, dtype=FP32)},
        }.get(name, {})
        backend = fused_attn.FusedAttnBackend["F16_arbitrary_seqlen"]
        common = (longest, length, *lengths, q, k, v)
        out, saved = fused_attn.fused_attn_fwd(True, *common, BF16, backend, **learned, **options)
        dy = values(*out.shape, seed=6)
        options |= {"do_format": axes, "dqkv_layout": layout}
        grads = fused_attn.fused_attn_bwd(*common, out, dy, BF16, saved, backend, **options)
        statistics = {"padding": saved[0][:, :, :20], "packed": saved[0][24:56]}.get(name, saved[0])
        yield name, [out, statistics, *(grad for grad in grads if grad is not None)]


@call(2**-8)  # the corrections round each of their two terms
def packed_sequences():
    ends, x, half = int32(0, 8, 32, 48), values(48, 2, 16), values(24, 2, 16, seed=2)
    lse, old, step = (values(2, 48, seed=n, dtype=FP32) for n in (3, 5, 7))
    half_step, stacked = step[:, :24].contiguous(), values(2, 48, 2, 16)
    yield "halves", [tex.thd_read_half_tensor(t, ends, n) for t in (x, stacked) for n in (0, 1)]
    corrected = lse.clone()
    tex.thd_second_half_lse_correction(corrected, half_step, ends, True)
    yield "statistics", [corrected, tex.thd_read_second_half_lse(lse, ends, True, 24)]
    for is_half in (False, True):
        out, parts_ = x.clone(), (half, half_step) if is_half else (-x.flip(0), step)
        tex.thd_out_correction(out, parts_[0], old, lse, parts_[1], ends, is_half, True)
        yield f"output, half {is_half}", [out]
    for actions in ("add none", "copy none", "none add", "none copy", "add copy", "copy add"):
        grad = x.clone()
        tex.thd_grad_correction(
            grad, half if "none" in actions else -x.flip(0), ends, *actions.split()
        )
        yield f"gradient, {actions}", [grad]
    for actions in ("zero copy", "copy zero"):
        grad = x.clone()
        tex.thd_grad_correction(grad, half, ends, *actions.split())
        yield f"gradient, {actions}", [grad]
    copied = torch.zeros_like(x)
    tex.thd_copy_valid_tokens_from_per_split_to_rank_local(copied, x, ends, int32(0, 5, 25, 41))
    orders = (tex.thd_sequence_order_to_cp_rank_order, tex.thd_cp_rank_order_to_sequence_order)
    indices = [tex.thd_get_partitioned_indices(ends, 48, 2, rank) for rank in (0, 1)]
    yield "orders", [copied, *indices, *(order(x, ends, 2, 48) for order in orders)]


@call(FP32_MATH)
def routers():
    for function, topk, is_pre, groups in itertools.product(
        ("softmax", "sigmoid", "sqrtsoftplus"), (1, 4), (False, True), (None, 4)
    ):
        logits = leaf(32, 16, dtype=FP32)
        bias = None if function == "softmax" else values(16, seed=2, dtype=FP32) / 8
        chosen_groups = groups and min(topk, 2)
        probs, chosen = fused_topk_with_score_function(
            logits, topk, is_pre, groups, chosen_groups, 1.5, function, bias
        )
        label = f"{function}, top {topk}, pre-softmax {is_pre}, {groups} groups"
        yield label, [chosen, *with_grads(probs + logits / 8, logits)]
        if not (is_pre or groups):
            chosen, scores = fused_compute_score_for_moe_aux_loss(logits, topk, function)
            loss = fused_moe_aux_loss(scores, chosen.sum(0), 32, 16, topk, 0.1)
            yield f"{label}, loss", [chosen, scores, *with_grads(loss, logits)]
    _, chosen = fused_topk_with_score_function(
        zeros(4, 16), 3, False, None, None, 1.0, "softmax", None
    )
    yield "ties", [chosen]


@call(2**-7)  # the kernel for indices sums in bf16
def permutations_by_index():
    indices = values(32, 4, dtype=FP32).argsort(1)[:, :2].int().contiguous()
    for kept in (64, 50):
        x, probs = leaf(32, 64), leaf(32, 2, dtype=FP32)
        permuted, rows = te.moe_permute(x, indices, kept, map_type="index")
        merged = te.moe_unpermute(permuted, rows, probs, map_type="index")
        yield f"{kept} rows", [rows, *with_grads([permuted, merged], x, probs)]
    x = leaf(32, 64)
    padded, _ = te.Fp8Padding(3, 16)(x, [5, 16, 11])
    yield "padding", with_grads([padded, te.Fp8Unpadding(3, 16)(padded, [5, 16, 11])], x)


@call(2**-8)  # autograd adds two rounded gradients
def permutations_by_mask():
    x, probs = leaf(32, 64), leaf(32, 4, dtype=FP32)
    mask = values(32, 4, seed=2, dtype=FP32).argsort(1) < 2
    permuted, permuted_probs, rows = te.moe_permute_with_probs(x, probs, mask, 64)
    merged = te.moe_unpermute(permuted, rows, probs, x.shape)
    yield "plain", with_grads([permuted, permuted_probs, merged], x, probs)
    permuted, permuted_probs, rows, offsets, _ = te.moe_permute_and_pad_with_probs(
        x, probs, mask, mask.sum(0), 16
    )
    merged = te.moe_unpermute(permuted, rows, probs, x.shape, pad_offsets=offsets)
    yield "padded", with_grads([permuted, permuted_probs, merged], x, probs)
    probs = leaf(32, dtype=FP32)
    chunks = te.moe_sort_chunks_by_index_with_probs(
        x, probs, int32(5, 0, 16, 11), int32(2, 0, 3, 1)
    )
    yield "chunks", with_grads(chunks, x, probs)


@call(FP32_MATH)
def triton_kernels():
    from transformer_engine.pytorch.triton import grouped_dbias_dscales, pad

    target = integers(96, 2, 8).cuda()
    target[0, 3] = -100
    for smoothing, is_reduced in ((0.0, False), (0.1, True)):
        logits = leaf(2, 8, 96, size=3.0)
        loss = te.parallel_cross_entropy(logits, target, smoothing, is_reduced)
        yield f"cross-entropy, smoothing {smoothing}", with_grads(loss, logits)
    yield "padded scales", [pad.pad_columnwise_scale_inv(integers(256, 48, 6).byte().cuda())]
    inputs = values(32, 64), values(32, dtype=FP32), values(3, 64), int32(0, 5, 5, 32).long()
    yield "grouped biases", grouped_dbias_dscales.compute_grouped_dbias_dscales(*inputs)


def trained(make_optimizer, parameter):
    optimizer = make_optimizer([parameter])
    for step in range(3):
        parameter.grad = values(*parameter.shape, seed=10 + 2 * step).to(parameter.dtype)
        optimizer.step()
    return optimizer.state[parameter]


@call(FP32_MATH)
def optimizers():
    adam = {"lr": 0.01, "weight_decay": 0.1}
    masters = {"master_weights": True}
    for name, (dtype, options) in {
        "AdamW": (FP32, {}),
        "Adam, uncorrected": (FP32, {"adam_w_mode": False, "bias_correction": False}),
        "masters": (BF16, masters),
        "remainders": (BF16, masters | {"store_param_remainders": True}),
        "capturable": (FP32, {"capturable": True}),
        "capturable masters": (FP16, masters | {"capturable": True}),
    }.items():
        parameter = leaf(32, 64, dtype=dtype)
        state = trained(lambda p, o=options: te.optimizers.FusedAdam(p, **adam, **o), parameter)
        master = state.get("master_param", parameter)
        if master.dtype == torch.int16 and parameter.dtype == BF16:
            master = ((parameter.view(torch.int16).int() << 16) + master).view(FP32)
        yield name, [parameter, master, state["exp_avg"], state["exp_avg_sq"]]
    moments = [values(32, 64, seed=2), values(32, 64, seed=4).abs()]
    lists = [[values(32, 64, dtype=FP32)], [values(32, 64, seed=6, dtype=FP32)], *zip(moments)]
    tex.multi_tensor_adam(2048, int32(0), lists, 0.01, 0.9, 0.95, 1e-8, 2, 1, 1, 0.1)
    yield "bf16 moments", [lists[1][0], *moments]
    quantizer = delayed()
    parameter = torch.nn.Parameter(quantizer(values(32, 64)))
    state = trained(lambda p: te.optimizers.FusedAdam(p, **adam, **masters), parameter)
    yield "FP8 parameter", [parameter._data, parameter._scale_inv, quantizer.amax, *state.values()]
    for options in (
        {"momentum": 0.9, "nesterov": True},
        {"momentum": 0.9, "dampening": 0.2, "wd_after_momentum": True},
    ):
        parameter = leaf(32, 64, dtype=FP32)
        state = trained(lambda p, o=options: te.optimizers.FusedSGD(p, **adam, **o), parameter)
        yield f"SGD {options}", [parameter, *state.values()]
    for name, tensors in {"finite": [values(70), values(9)], "inf": [values(9) / 0]}.items():
        flags, outs = [int32(0) for _ in range(3)], [zeros(len(tensor)) for tensor in tensors]
        tex.multi_tensor_scale(2048, flags[0], [tensors, outs], 0.3)
        norms = tex.multi_tensor_l2norm(2048, flags[1], [tensors], True)
        unscaled = tex.multi_tensor_unscale_l2norm(2048, flags[2], [tensors], floats(0.25), False)
        yield f"scale and norms, {name}", [*outs, *norms, unscaled[0], *flags]
