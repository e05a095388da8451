"""The target samples that the report shows: examples of each class, and those to label next."""

import base64
import io
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from gda.data import DatasetImages, Domain, decode_image
from gda.data.decoding import map_in_threads

THUMBNAIL_SIZE, JPEG_QUALITY = 96, 60
MAX_SECTIONS, MAX_EXAMPLES, MAX_EXAMPLES_PER_GROUP, MAX_SUGGESTIONS = 500, 700, 4, 72


@dataclass(frozen=True)
class Example:
    """A target sample and its prediction. ``thumbnail`` is a data URL, or ``None`` for a vector."""

    name: str
    predicted: str
    confidence: float
    thumbnail: str | None


@dataclass(frozen=True)
class GallerySection:
    """A predicted label, its number of target samples, and disjoint examples of them."""

    label: str
    sample_count: int
    most_confident: list[Example]
    least_confident: list[Example]


@dataclass(frozen=True)
class Gallery:
    """The examples on the page, bounded in number so that its size is too.

    Attributes:
        sections: The most frequently predicted labels, largest first.
        label_counts: The number of samples of every predicted label.
        suggestions: The first of the samples to label next.
        suggestion_count: The number of samples to label next.
    """

    sections: list[GallerySection]
    label_counts: Counter[str]
    suggestions: list[Example]
    suggestion_count: int


def build_gallery(
    target: Domain, selected: np.ndarray, predictions: np.ndarray, confidences: np.ndarray
) -> Gallery:
    """Select the examples to show, and create their thumbnails.

    Args:
        target: The ``n`` target samples.
        selected: The indices of the samples to label next.
        predictions: ``[n]`` predicted labels.
        confidences: ``[n]`` probability of each sample's most probable class.

    Returns:
        The gallery.
    """
    labels, label_indices, counts = np.unique(predictions, return_inverse=True, return_counts=True)
    rankings = np.split(np.lexsort([-confidences, label_indices]), counts.cumsum()[:-1])
    largest = np.argsort(-counts, stable=True)[:MAX_SECTIONS]
    group_size = np.clip(MAX_EXAMPLES // (2 * len(largest)), 1, MAX_EXAMPLES_PER_GROUP)
    groups = {str(labels[i]): _split_extremes(rankings[i], group_size) for i in largest}
    suggested = selected[:MAX_SUGGESTIONS]
    shown = np.unique(np.concatenate([suggested, *map(np.concatenate, groups.values())]))
    examples = {
        index: Example(
            _get_display_name(target, index), predictions[index], confidences[index], url
        )
        for index, url in zip(shown, _create_thumbnails(target.take(shown)), strict=True)
    }

    def get_examples(indices: np.ndarray) -> list[Example]:
        return [examples[index] for index in indices]

    label_counts = Counter(predictions.tolist())
    sections = [
        GallerySection(label, label_counts[label], get_examples(first), get_examples(last))
        for label, (first, last) in groups.items()
    ]
    return Gallery(sections, label_counts, get_examples(suggested), len(selected))


def _split_extremes(ranking: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return at most ``size`` first and ``size`` last elements of ``ranking``, without overlap."""
    first_count = min(size, (len(ranking) + 1) // 2)
    return ranking[:first_count], ranking[first_count:][::-1][:size]


def _get_display_name(target: Domain, index: int) -> str:
    """Omit all but a file's parent directory, so that a shared report exposes no absolute path."""
    name = target.names[index]
    return "/".join(Path(name).parts[-2:]) if isinstance(target.samples, list) else f"row {name}"


def _create_thumbnails(domain: Domain) -> list[str | None]:
    samples = domain.samples
    if isinstance(samples, list):
        return map_in_threads(
            lambda path: _encode_jpeg(decode_image(path, THUMBNAIL_SIZE)), samples
        )
    if samples.ndim < 3 or not str(samples.dtype).endswith("uint8"):
        return [None] * len(domain)
    images = DatasetImages(samples, THUMBNAIL_SIZE, "bilinear", 3)[torch.arange(len(domain))]
    return [_encode_jpeg(image.permute(1, 2, 0).numpy()) for image in images]


def _encode_jpeg(pixels: np.ndarray) -> str:
    """Return ``[height, width, 3]`` pixels as a data URL."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=JPEG_QUALITY, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
