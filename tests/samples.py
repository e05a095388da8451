"""Small generated domains."""

import numpy as np
import torch
from PIL import Image

from gda.data import Batch

COLORS = {"blue": (30, 60, 200), "green": (40, 190, 60), "red": (210, 40, 40)}


def sample_blobs(n=60, classes=3, dims=8, shift=0.0, seed=0):
    centers = 4 * np.random.default_rng(99).normal(size=(classes, dims))
    y = np.arange(n) % classes
    noise = np.random.default_rng(seed).normal(size=(n, dims))
    return (centers[y] + noise + shift).astype(np.float32), y


def make_feature_domains(sources=50, targets=45):
    (X, y), (target, _) = sample_blobs(sources), sample_blobs(targets, shift=0.5, seed=1)
    return Batch(torch.tensor(X) / 4, torch.tensor(y), torch.tensor(target) / 4)


def make_image_domains(sources=20, targets=17):
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (sources + targets, 1, 28, 28), generator=generator).byte()
    return Batch(images[:sources], torch.arange(sources) % 3, images[sources:])


def write_color_images(root, per_class=6, brightness=0, seed=0, classes=COLORS):
    """Class directories of noisy plain colours, which even a random network separates."""
    random = np.random.default_rng(seed)
    for name, color in classes.items():
        (root / name).mkdir(parents=True)
        for number in range(per_class):
            pixels = np.clip(random.normal(color, 12, (20, 24, 3)) + brightness, 0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{name}{number}.png")
    return root
