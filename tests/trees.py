"""Small generated copies of the benchmark data sets, in their distributed layouts."""

import bz2
import struct

import numpy as np
from PIL import Image

from gda.data import DATASETS

# Each has more classes than its partial split keeps.
CLASSES = {
    "office31": sorted([*DATASETS["office31"].partial, "bookcase", "stapler"]),
    "officehome": [f"Thing_{number:02}" for number in range(27)],
    "visda": ["aeroplane", "bicycle", "bus", "car", "horse", "knife", "motorcycle", "person"],
    "domainnet": ["The_Eiffel_Tower", "ant", "axe", "bee", "t-shirt", "zebra"],
    "domainnet126": ["ant", "axe", "bee", "zebra"],
    "digits": [str(digit) for digit in range(10)],
}


def make_tree(dataset, root, per_class=5):
    """Write ``dataset`` under ``root``, for ``load_task(..., root=root)``, and return ``root``.

    Each domain has ``per_class`` images of each class, and a test split has two more. A class has
    a pattern of its own in every domain, so a model can learn it.
    """
    generator = np.random.default_rng(0)
    domains = DATASETS[dataset].domains
    if dataset == "digits":
        _write_digits(root, per_class, generator)
    elif dataset.startswith("domainnet"):
        _write_domainnet(root / "domainnet", per_class, generator)
    else:
        layout = {
            "office31": "office31/{}/images",
            "officehome": "OfficeHomeDataset_10072016/{}",
            "visda": "visda/{}",
        }[dataset]
        for domain in domains:
            directory = root / layout.format(domain)
            files = _write_images(directory, CLASSES[dataset], per_class, generator)
            if dataset == "visda":
                _write_list(directory / "image_list.txt", files, CLASSES[dataset], directory)
    return root


def _generate_image(label, shape, generator):
    pattern = np.random.default_rng(label).uniform(0, 200, (4, 4, *shape[2:]))
    large = pattern.repeat(shape[0] // 4, axis=0).repeat(shape[1] // 4, axis=1)
    return (large + generator.uniform(0, 55, shape)).astype(np.uint8)


def _write_images(directory, classes, per_class, generator):
    files = []
    for label, name in enumerate(classes):
        (directory / name).mkdir(parents=True, exist_ok=True)
        for number in range(per_class):
            files.append(directory / name / f"{number:05}.jpg")
            Image.fromarray(_generate_image(label, (16, 20, 3), generator)).save(files[-1])
    return files


def _write_list(list_file, files, classes, base):
    list_file.write_text(
        "".join(
            f"{file.relative_to(base).as_posix()} {classes.index(file.parent.name)}\n"
            for file in files
            if file.parent.name in classes
        )
    )


def _write_domainnet(directory, per_class, generator):
    classes, subset = CLASSES["domainnet"], CLASSES["domainnet126"]
    for domain in DATASETS["domainnet"].domains:
        files = _write_images(directory / domain, classes, per_class + 2, generator)
        train = [file for file in files if int(file.stem) < per_class]
        test = [file for file in files if int(file.stem) >= per_class]
        _write_list(directory / f"{domain}_train.txt", train, classes, directory)
        _write_list(directory / f"{domain}_test.txt", test, classes, directory)
        _write_list(directory / f"labeled_source_images_{domain}.txt", train, subset, directory)


def _write_digits(root, per_class, generator):
    mnist, usps = root / "MNIST" / "raw", root / "USPS"
    mnist.mkdir(parents=True, exist_ok=True)
    usps.mkdir(exist_ok=True)
    for split, usps_name, count in [("train", "usps.bz2", per_class), ("t10k", "usps.t.bz2", 2)]:
        labels = list(range(10)) * count
        pixels = b"".join(_generate_image(label, (28, 28), generator).tobytes() for label in labels)
        header = struct.pack(">4i", 2051, len(labels), 28, 28)
        (mnist / f"{split}-images-idx3-ubyte").write_bytes(header + pixels)
        header = struct.pack(">2i", 2049, len(labels))
        (mnist / f"{split}-labels-idx1-ubyte").write_bytes(header + bytes(labels))
        lines = []
        for label in labels:
            values = enumerate(
                _generate_image(label, (16, 16), generator).ravel() / 127.5 - 1, start=1
            )
            lines.append(f"{label + 1} {' '.join(f'{i}:{value:.6f}' for i, value in values)} \n")
        (usps / usps_name).write_bytes(bz2.compress("".join(lines).encode()))
