"""The casts that Hopper cannot run, against references that others have published."""

import pytest
import torch
import transformer_engine.pytorch as te
import transformer_engine_torch as tex
from support import E4M3, RELEASE, assert_same, recent, runs
from transformer_engine.pytorch.cpp_extensions import general_gemm
from transformer_engine.pytorch.tensor.mxfp8_tensor import MXFP8Quantizer
from transformer_engine.pytorch.tensor.nvfp4_tensor import NVFP4Quantizer


def uneven(rows=256, columns=384):
    sizes = 2.0 ** torch.randint(-12, 4, (rows // 16, columns // 16))
    x = torch.randn(rows, columns) * sizes.repeat_interleave(16, 0).repeat_interleave(16, 1)
    x[:32, :32] = 0
    return x.bfloat16()


@recent
@pytest.mark.parametrize("format_", ["kFloat8E4M3", "kFloat8E5M2"])
@runs(exact=False)
def test_mxfp8_has_torchaos_bytes(format_):
    from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx
    from torchao.prototype.mx_formats.utils import to_blocked

    x, quantizer = uneven(), MXFP8Quantizer(tex.DType[format_])
    compact = quantizer(x)
    quantizer.optimize_for_gemm = True
    swizzled = quantizer(x)
    dtype = torch.float8_e4m3fn if format_ == "kFloat8E4M3" else torch.float8_e5m2
    for usage, turn in (("rowwise", lambda t: t), ("columnwise", lambda t: t.t().contiguous())):
        scales, data = to_mx(turn(x), dtype, 32, ScaleCalculationMode.RCEIL)
        scales = scales.view(torch.uint8).view(len(data), -1)
        assert torch.equal(turn(getattr(compact, f"_{usage}_data")), data.view(torch.uint8))
        assert torch.equal(turn(getattr(compact, f"_{usage}_scale_inv")), scales)
        assert torch.equal(getattr(swizzled, f"_{usage}_scale_inv").flatten(), to_blocked(scales))


def reference_nvfp4(**options):
    if RELEASE < (2, 20):
        from transformer_engine.pytorch.experimental import utils
        from transformer_engine.pytorch.experimental.quantization_microblock_ref import (
            NVFP4QuantizerRef,
        )
    else:
        from transformer_engine.pytorch.custom_recipes import reference_utils as utils
        from transformer_engine.pytorch.custom_recipes.reference_nvfp4 import NVFP4QuantizerRef
    return NVFP4QuantizerRef(dtype=utils.Fp4Formats.E2M1, **options)


@pytest.mark.parametrize(("rows", "rht"), [(1, False), (16, False), (1, True)])
@runs(exact=False)
def test_nvfp4_has_the_bytes_of_transformer_engines_reference(rows, rht):
    x = uneven()
    found = NVFP4Quantizer(with_2d_quantization=rows > 1, with_rht=rht, with_post_rht_amax=rht)(x)
    wanted = reference_nvfp4(quant_tile_shape=(rows, 16), with_rht=rht).quantize(x)
    for usage, data, scales, amax in (
        ("rowwise", wanted.data, wanted.scale, wanted.global_amax_row),
        ("columnwise", wanted.data_t, wanted.scale_t, wanted.global_amax_col),
    ):
        assert torch.equal(getattr(found, f"_{usage}_data"), data.view(torch.uint8))
        assert torch.equal(getattr(found, f"_{usage}_scale_inv"), scales.view(torch.uint8))
        assert getattr(found, f"_amax_{usage}") == amax


@recent
@runs(exact=False)
def test_blackwells_gemms_are_the_product_of_torchaos_decoding():
    from torchao.prototype.mx_formats.kernels import f4_unpacked_to_f32, unpack_uint4

    def decoded(tensor):
        scales = tensor._rowwise_scale_inv
        if isinstance(tensor, te.MXFP8Tensor):
            factors = scales.view(torch.float8_e8m0fnu).double().repeat_interleave(32, 1)
            return tensor._rowwise_data.view(torch.float8_e4m3fn).double() * factors
        factors = scales.view(torch.float8_e4m3fn).double().repeat_interleave(16, 1)
        codes = f4_unpacked_to_f32(unpack_uint4(tensor._rowwise_data))
        return codes * factors * tensor._amax_rowwise / (6 * 448)

    a, b = uneven(), uneven(128)
    for quantizer in (MXFP8Quantizer(E4M3), NVFP4Quantizer()):
        wanted = [decoded(quantizer(b)) @ decoded(quantizer(a)).t(), decoded(quantizer(a))]
        quantizer.optimize_for_gemm = True
        product = general_gemm(quantizer(a), quantizer(b), torch.float32)[0]
        assert_same([product, quantizer(a).dequantize(dtype=torch.float32)], wanted, 1e-6)


def test_stochastic_rounding_is_unbiased_and_the_same_in_any_shard():
    x = (torch.rand(2048, 64) * 12 - 6) * torch.tensor([1, 0.4]).repeat(32)
    x[:, ::16] = 6  # every scale is then one
    quantizer = NVFP4Quantizer(stochastic_rounding=True, columnwise=False)
    rounded = quantizer(x).dequantize()
    steps = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    above = torch.bucketize(x.abs(), steps)
    is_up = (rounded.abs() - steps[above]).abs() < 1e-9
    assert (is_up | ((rounded.abs() - steps[above - 1]).abs() < 1e-9)).all()
    remainder = (x.abs() - steps[above - 1]) / (steps[above] - steps[above - 1])
    for low in (0.0, 0.25, 0.5, 0.75):  # about 30,000 draws each, so 0.01 is 3.5 deviations
        chosen = (remainder > low) & (remainder < low + 0.25)
        assert abs(is_up[chosen].double().mean() - remainder[chosen].mean()) < 0.01
    assert torch.equal(quantizer(x[1024:, 32:]).dequantize(), rounded[1024:, 32:])
