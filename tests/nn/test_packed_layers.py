from contextlib import nullcontext
from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from timm.layers import Attention

from gda.errors import InputError
from gda.nn import create_encoder
from gda.nn.packed_linear import Int8Linear
from gda.nn.packed_transformer import is_packable, pack_transformer
from gda.training import encode, encoding
from gda.training.encoding import select_inference_dtype

CPU, CAPABILITIES = torch.device("cpu"), torch.cpu.get_capabilities()
pytestmark = pytest.mark.skipif(not CAPABILITIES.get("avx2"), reason="requires an x86 CPU")


def create_transformer(**options):
    """A small ViT whose norms, biases and layer scales are not the identity."""
    torch.manual_seed(0)
    options = {"img_size": 28, "depth": 3, "embed_dim": 48, "num_classes": 0} | options
    model = timm.create_model("vit_small_patch14_dinov2", **options).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += torch.randn_like(parameter) * (0.5 if parameter.ndim == 1 else 0.1)
    return model


@given(st.integers(0, 100), st.sampled_from([None, -0.171]), st.sampled_from([1e-3, 1.0, 1e4]))
def test_int8_error_is_within_the_rounding_bound(seed, min_input, magnitude):
    torch.manual_seed(seed)
    weight, bias, x = torch.randn(7, 20), torch.randn(7), magnitude * torch.randn(5, 20)
    x = x if min_input is None else F.gelu(x)
    low = min_input or 0
    input_error = (x - low).abs().amax(dim=1, keepdim=True) / 254
    weight_error = weight.abs().amax(dim=1) / 128
    bound = input_error * weight.abs().sum(dim=1)
    bound += (x.abs() + input_error).sum(dim=1, keepdim=True) * weight_error
    error = Int8Linear(weight, bias, min_input)(x) - F.linear(x, weight, bias)
    assert (error.abs() <= bound + 1e-5).all()


def test_int8_row_does_not_depend_on_its_batch():
    layer, x = Int8Linear(torch.randn(8, 16), torch.randn(8)), torch.randn(3, 16)
    x[1], x[2] = 1e6 * x[1], 0
    assert torch.equal(layer(x)[:1], layer(x[:1]))
    assert torch.equal(layer(x)[2], layer.bias)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"global_pool": "avg"},
        {"init_values": None},
        {"act_layer": "gelu"},
        {"attn_layer": partial(Attention, attn_head_dim=12)},
    ],
)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03), (torch.int8, 0.06)]
)
def test_packed_blocks_reproduce_timm(options, dtype, tolerance):
    if dtype == torch.bfloat16 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("requires AVX-512")
    model, images = create_transformer(**options), torch.randn(4, 3, 28, 28)
    expected = model(images)
    assert is_packable(model)
    model.blocks = pack_transformer(model, dtype)
    with torch.no_grad():
        assert (model(images) - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("options", [{"qk_norm": True}, {"qkv_bias": False}, {"act_layer": "relu"}])
def test_other_block_structures_are_not_packed(options):
    assert not is_packable(create_transformer(**options))


@pytest.mark.parametrize("change", ["subclass", "forward", "hook"])
def test_features_include_custom_code_in_a_block(change, monkeypatch):
    class Linear(torch.nn.Linear):
        def forward(self, x):
            return -super().forward(x)

    model = create_transformer()
    layer = model.blocks[1].attn.proj
    if change == "subclass":
        layer.__class__ = Linear
    elif change == "forward":
        layer.forward = torch.neg
    else:
        model.blocks.register_forward_hook(lambda module, inputs, output: -output)
    monkeypatch.setenv("GDA_PRECISION", "float32")
    encoder = create_encoder(model, image_size=28).eval()
    size = encoder.preprocessing.resize
    images = torch.randint(256, (2, 3, size, size), dtype=torch.uint8)
    torch.testing.assert_close(encode(encoder, images, CPU), encoder(images), atol=1e-4, rtol=0)


def test_features_agree_across_precisions_and_batches(monkeypatch):
    encoder = create_encoder(create_transformer(), image_size=28)
    size = encoder.preprocessing.resize
    images = torch.randint(256, (5, 3, size, size), dtype=torch.uint8)
    expected = encoder.eval()(images)
    for name, tolerance in {"float32": 1e-5, "int8": 0.06}.items():
        monkeypatch.setenv("GDA_PRECISION", name)
        assert select_inference_dtype(encoder, CPU) == getattr(torch, name)
        features = encode(encoder, images, CPU)
        assert (features - expected).norm() < tolerance * expected.norm()
        torch.testing.assert_close(encode(encoder, images[3:4], CPU), features[3:4])
    assert torch.equal(encoder(images), expected)


def test_untested_architecture_does_not_use_int8(monkeypatch):
    monkeypatch.setenv("GDA_PRECISION", "int8")
    encoder = create_encoder("test_vit", pretrained=False)
    assert select_inference_dtype(encoder, CPU) == torch.float32


def test_invalid_precision_is_refused(monkeypatch):
    monkeypatch.setenv("GDA_PRECISION", "half")
    with pytest.raises(InputError, match="GDA_PRECISION must be one of"):
        select_inference_dtype(create_encoder("digits_cnn"), CPU)


@pytest.mark.parametrize("fails", [False, True])
def test_int8_batches_run_on_threads_in_order_and_restore_the_thread_count(monkeypatch, fails):
    monkeypatch.setenv("GDA_PRECISION", "int8")
    monkeypatch.setitem(encoding.BATCH_ELEMENTS, "cpu", 1)
    encoder = create_encoder(create_transformer(), image_size=28)
    images = torch.randint(256, (9, 3, 28, 28), dtype=torch.uint8)
    expected = torch.cat([encode(encoder, image[None], CPU) for image in images])
    original_count, thread_counts, prepare = torch.get_num_threads(), set(), type(encoder).prepare

    def record_thread_count(self, batch):
        thread_counts.add(torch.get_num_threads())
        if fails:
            raise MemoryError
        return prepare(self, batch)

    monkeypatch.setattr(type(encoder), "prepare", record_thread_count)
    torch.set_num_threads(3)
    try:
        with pytest.raises(MemoryError) if fails else nullcontext():
            torch.testing.assert_close(encode(encoder, images, CPU), expected, atol=1e-4, rtol=0)
        assert (thread_counts, torch.get_num_threads()) == ({1}, 3)
    finally:
        torch.set_num_threads(original_count)
