"""The benchmarks' inputs: generated feature vectors, and subsets of Office-31."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from sklearn.preprocessing import StandardScaler

from gda.data import Domain, load_task

LATENT_DIMENSIONS = 64
# Standard deviations of the class centres and of their shifts, in units of a class's own.
CENTER_SCALE, COMMON_SHIFT_SCALE, CLASS_SHIFT_SCALE = 0.6, 0.5, 0.3
CHUNK_ROWS = 2**14


@dataclass(frozen=True)
class VectorTask:
    """Float32 features and class indices of two domains. ``y_target`` is used only for scoring."""

    X: np.ndarray
    y: np.ndarray
    X_target: np.ndarray
    y_target: np.ndarray

    @property
    def class_count(self) -> int:
        return int(self.y.max()) + 1

    def compute_accuracy(self, predicted: np.ndarray) -> float:
        """Return the accuracy in percent of predictions for the target's first rows."""
        return 100 * float((predicted == self.y_target[: len(predicted)]).mean())

    def standardize_features(self) -> Self:
        """Return a copy that is scaled by the source's mean and standard deviation."""
        scaler = StandardScaler().fit(self.X)
        return replace(self, X=scaler.transform(self.X), X_target=scaler.transform(self.X_target))


TaskLoader = Callable[[], VectorTask]
"""Called in the measured process, so that no array is pickled or counted twice in its memory."""


@dataclass(frozen=True)
class ImageTask:
    """Two directories with one subdirectory per class, and the timm backbone to run on them."""

    source: Path
    target: Path
    backbone: str = "resnet50.tv_in1k"
    image_size: int = 224
    pretrained: bool = True
    device: str | None = None


def generate_vector_task(
    source_count: int, target_count: int, dimensions: int, class_count: int
) -> VectorTask:
    """Generate overlapping Gaussian classes in a noisy subspace, each shifted in the target."""
    generator = np.random.default_rng(0)
    basis = generator.normal(0, LATENT_DIMENSIONS**-0.5, (LATENT_DIMENSIONS, dimensions))
    centers = generator.normal(0, CENTER_SCALE, (class_count, LATENT_DIMENSIONS))
    common_shift = generator.normal(0, COMMON_SHIFT_SCALE, LATENT_DIMENSIONS)
    shifts = common_shift + generator.normal(0, CLASS_SHIFT_SCALE, centers.shape)

    def generate_domain(means: np.ndarray, row_count: int) -> tuple[np.ndarray, np.ndarray]:
        y = generator.permutation(row_count) % class_count
        X = generator.standard_normal((row_count, dimensions), np.float32)
        for start in range(0, row_count, CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            X[chunk] += generator.normal(means[y[chunk]]) @ basis
        return X, y

    source = generate_domain(centers, source_count)
    return VectorTask(*source, *generate_domain(centers + shifts, target_count))


def load_vector_task(path: Path) -> VectorTask:
    """Read an ``.npz`` file that has one array per attribute of :class:`VectorTask`."""
    with np.load(path) as arrays:
        return VectorTask(**arrays)


def link_office31(
    directory: Path, source_count: int = 0, target_count: int = 0, image_size: int = 224
) -> ImageTask:
    """Link evenly spaced images of amazon and webcam into ``directory``; all for a count of 0."""
    task = load_task("office31", "amazon", "webcam")
    source = link_images(task.source, directory / "source", source_count)
    target = link_images(task.target, directory / "target", target_count)
    return ImageTask(source, target, image_size=image_size)


def link_images(domain: Domain, directory: Path, count: int) -> Path:
    """Link ``count`` evenly spaced images, or all for 0, into ``directory/<class>``."""
    for index in np.linspace(0, len(domain) - 1, count or len(domain)).round().astype(int):
        image = Path(domain.names[index]).resolve()
        link = directory / str(domain.labels[index]) / f"{index}{image.suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(image)
    return directory
