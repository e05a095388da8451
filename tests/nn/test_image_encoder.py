import pytest
import safetensors.torch
import timm
import torch
from torch import nn
from torchvision import models
from torchvision.transforms.v2 import functional as reference

from gda.errors import InputError
from gda.nn import create_encoder
from gda.nn.image_encoder import apply_random_affine, crop_and_flip_randomly


def test_each_crop_is_a_window_of_its_own_image_and_all_windows_occur():
    torch.manual_seed(0)
    images = torch.randint(256, (200, 3, 4, 4), dtype=torch.uint8)
    seen = set()
    for image, crop in zip(images, crop_and_flip_randomly(images, 3), strict=True):
        windows = {(i, j, False): image[:, i : i + 3, j : j + 3] for i in (0, 1) for j in (0, 1)}
        windows |= {(i, j, True): window.flip(2) for (i, j, _), window in windows.items()}
        (window_key,) = (key for key, window in windows.items() if torch.equal(window, crop))
        seen.add(window_key)
    assert len(seen) == 8


def test_affine_views_differ_and_never_mirror():
    torch.manual_seed(0)
    images = torch.zeros(100, 1, 28, 28, dtype=torch.uint8)
    images[..., 8:20, 4:9] = 255
    views = apply_random_affine(images, 28)
    assert not torch.equal(views[0], views[1])
    assert (views[..., :14].sum(dim=(1, 2, 3)) > views[..., 14:].sum(dim=(1, 2, 3))).all()


@pytest.mark.parametrize(("name", "resize"), [("resnet18.tv_in1k", 256), ("test_vit", 168)])
def test_preprocessing_is_the_models_own(name, resize):
    encoder = create_encoder(name, pretrained=False).eval()
    config = timm.data.resolve_model_data_config(encoder.backbone)
    assert encoder.preprocessing.resize == resize
    assert encoder.preprocessing.interpolation == config["interpolation"]
    images = torch.randint(256, (2, 3, resize, resize), dtype=torch.uint8)
    cropped = reference.center_crop(images, config["input_size"][1:]) / 255
    expected = reference.normalize(cropped, config["mean"], config["std"])
    torch.testing.assert_close(encoder.prepare(images), expected)


def test_weights_load_from_a_file_at_another_image_size(tmp_path):
    published = timm.create_model("test_vit").state_dict()
    safetensors.torch.save_file(published, tmp_path / "w.safetensors")
    encoder = create_encoder("test_vit", weights=tmp_path / "w.safetensors", image_size=32)
    assert torch.equal(encoder.backbone.cls_token, published["cls_token"])
    assert encoder(torch.zeros(1, 3, 34, 34, dtype=torch.uint8)).shape == (1, 64)
    with pytest.raises(InputError, match="does not hold weights for test_resnet"):
        create_encoder("test_resnet", weights=tmp_path / "w.safetensors")


def test_pickled_weights_and_unknown_names_are_refused(tmp_path):
    torch.save({}, tmp_path / "w.pth")
    with pytest.raises(InputError, match="pickled"):
        create_encoder("test_vit", weights=tmp_path / "w.pth")
    for name in ("resnet5O", "resnet50.no_such_tag"):
        with pytest.raises(InputError, match="not a timm model"):
            create_encoder(name)


def encode_random_images(encoder):
    size, generator = encoder.preprocessing.resize, torch.Generator().manual_seed(0)
    images = torch.randint(256, (2, 3, size, size), generator=generator).byte()
    return encoder.eval().prepare(images), encoder(images)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit", "test_efficientnet", "test_convnext"])
def test_timm_classifier_gives_the_features_before_its_head(name):
    classifier = timm.create_model(name).eval()
    inputs, features = encode_random_images(create_encoder(classifier))
    expected = classifier.forward_head(classifier.forward_features(inputs), pre_logits=True)
    torch.testing.assert_close(features, expected)
    assert classifier(inputs).shape == (2, 1000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("create_model", "head_name"),
    [
        (models.resnet18, "fc"),
        (models.mobilenet_v3_small, "classifier.3"),
        (models.squeezenet1_1, "classifier.1"),
        (lambda: models.VisionTransformer(32, 16, 1, 1, 8, 8), "heads.head"),
    ],
)
def test_torchvision_classifier_gives_the_features_before_its_head(create_model, head_name):
    classifier, head_inputs = create_model().eval(), []
    inputs, features = encode_random_images(create_encoder(classifier, image_size=32))
    classifier.get_submodule(head_name).register_forward_pre_hook(
        lambda _, x: head_inputs.extend(x)
    )
    classifier(inputs)
    expected = head_inputs[0].view(2, features.size(1), -1).mean(dim=2)
    torch.testing.assert_close(features, expected)


class ProjectingResNet(timm.models.ResNet):
    def forward(self, images):
        return super().forward(images).relu()


@pytest.mark.parametrize(
    ("create_model", "keep_head"),
    [
        (lambda: timm.create_model("test_resnet"), True),
        (lambda: timm.create_model("test_resnet", num_classes=0), False),
        (lambda: nn.Sequential(timm.create_model("test_resnet")), False),
        (lambda: ProjectingResNet(timm.models.resnet.BasicBlock, [1] * 4, channels=[8] * 4), False),
    ],
)
def test_other_modules_are_used_unchanged(create_model, keep_head):
    module = create_model().eval()
    encoder = create_encoder(module, image_size=32, keep_head=keep_head)
    inputs, features = encode_random_images(encoder)
    torch.testing.assert_close(features, module(inputs))
    assert list(encoder.backbone.state_dict()) == list(module.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("create_backbone", "image_size", "expected"),
    [
        (lambda: timm.create_model("test_vit", img_size=64, dynamic_img_size=False), 32, "64"),
        (lambda: nn.PixelUnshuffle(32), 100, "96 or 128"),
        (lambda: nn.Conv2d(3, 1, 75), 32, "75"),
    ],
)
def test_invalid_image_size_names_the_nearest_valid_sizes(create_backbone, image_size, expected):
    with pytest.raises(InputError, match=rf"image_size={image_size}: use {expected}\."):
        create_encoder(create_backbone(), image_size=image_size)


@pytest.mark.slow
def test_suggested_image_size_of_a_timm_name_is_valid():
    with pytest.raises(InputError, match=r"image_size=30: use 32\."):
        create_encoder("test_convnext", pretrained=False, image_size=30)
    encoder = create_encoder("test_convnext", pretrained=False, image_size=32)
    assert encode_random_images(encoder)[1].isfinite().all()


def test_size_validation_does_not_consume_random_numbers():
    module, state = nn.Sequential(nn.LazyConv2d(2, 3)), torch.get_rng_state()
    assert create_encoder(module, image_size=16).backbone[0].has_uninitialized_params()
    assert torch.equal(torch.get_rng_state(), state)
