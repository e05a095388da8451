"""Image augmentation, preprocessing and the module that applies them before a backbone."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gda.errors import InputError

MAX_ZOOM, MAX_STRETCH, MAX_ANGLE, MAX_SHEAR, MAX_SHIFT = 1.4, 1.15, math.radians(15), 0.4, 0.12


def crop_center(images: Tensor, size: int) -> Tensor:
    """Return the central ``[n, c, size, size]`` crop of square ``[n, c, h, h]`` images."""
    start = (images.size(-1) - size) // 2
    return images[..., start : start + size, start : start + size]


def crop_and_flip_randomly(images: Tensor, size: int) -> Tensor:
    """Return a random ``[n, c, size, size]`` crop of each square image, flipped with p = 0.5."""
    count, device = len(images), images.device
    corners = torch.randint(images.size(-1) - size + 1, (2, count, 1), device=device)
    rows, columns = corners + torch.arange(size, device=device)
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    indices = torch.arange(count, device=device)[:, None, None]
    return images.movedim(1, -1)[indices, rows[:, :, None], columns[:, None]].movedim(-1, 1)


def apply_random_affine(images: Tensor, size: int) -> Tensor:
    """Return ``[n, c, size, size]`` views under random affine maps without reflection."""
    zoom, stretch, angle, shear, right, down = (
        torch.rand(6, len(images), device=images.device) * 2 - 1
    )
    height = MAX_ZOOM**zoom
    width = height * MAX_STRETCH**stretch
    cos, sin = (MAX_ANGLE * angle).cos(), (MAX_ANGLE * angle).sin()
    x_row = [width * cos, width * (MAX_SHEAR * shear - sin), MAX_SHIFT * right]
    y_row = [height * sin, height * cos, MAX_SHIFT * down]
    matrices = torch.stack(x_row + y_row, dim=1).view(-1, 2, 3)
    with torch.autocast(images.device.type, enabled=False):
        grid = F.affine_grid(matrices, [*images.shape[:2], size, size], align_corners=False)
        return F.grid_sample(images.float(), grid, align_corners=False)


AUGMENTATIONS = {"crop": crop_and_flip_randomly, "affine": apply_random_affine, "none": crop_center}


@dataclass(frozen=True)
class Preprocessing:
    """The preprocessing parameters of a backbone.

    Attributes:
        size: The side length of the crop that the backbone receives, in pixels.
        resize: The side length to which images are resized before cropping.
        mean: The mean of each channel, for pixel values in [0, 1].
        std: The standard deviation of each channel.
        interpolation: The resampling filter, such as ``"bilinear"`` or ``"bicubic"``.
        augmentation: ``"crop"`` (random crop and flip), ``"affine"`` or ``"none"``.
    """

    size: int
    resize: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    augmentation: str

    def __post_init__(self) -> None:
        if self.augmentation not in AUGMENTATIONS:
            raise InputError(
                f"augmentation must be one of {tuple(AUGMENTATIONS)}, not {self.augmentation!r}."
            )


class ImageEncoder(nn.Module):
    """A backbone with its preprocessing.

    Images are augmented in training mode and centre-cropped in evaluation mode.

    Args:
        backbone: A module from normalized images to features.
        preprocessing: The preprocessing that its weights expect.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.backbone, self.preprocessing = backbone, preprocessing
        # A custom module may call view(), which fails on the channels-last layout.
        self.channels_last = hasattr(backbone, "pretrained_cfg")
        for name, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
            self.register_buffer(name, 255 * torch.tensor(values).view(-1, 1, 1), persistent=False)

    def prepare(self, images: Tensor) -> Tensor:
        """Crop or augment images, and normalize them.

        Args:
            images: ``[n, channels, resize, resize]`` images of type ``uint8``.

        Returns:
            The backbone's input, ``[n, channels, size, size]``.
        """
        crop = AUGMENTATIONS[self.preprocessing.augmentation] if self.training else crop_center
        normalized = (crop(images, self.preprocessing.size) - self.mean) / self.std
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return normalized.contiguous(memory_format=layout)

    def forward(self, images: Tensor) -> Tensor:
        """Encode images.

        Args:
            images: ``[n, channels, resize, resize]`` images of type ``uint8``.

        Returns:
            ``[n, d]`` features.
        """
        return self.backbone(self.prepare(images)).flatten(1)

    def extra_repr(self) -> str:
        return repr(self.preprocessing)
