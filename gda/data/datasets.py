"""The benchmark data sets: their domains, directory layouts, splits and download addresses."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gda.data.class_names import class_key
from gda.data.downloads import Download, fetch_download
from gda.errors import InputError
from gda.files import get_cache_directory

_MAX_NESTING_DEPTH = 3


@dataclass(frozen=True)
class DatasetInfo:
    """The description of one benchmark data set.

    Attributes:
        title: Its display name.
        domains: Its domain names.
        homepage: Where to download it manually.
        folders: The directory names under which its files are searched, nested in any order.
        downloads: The source of each file or directory that it needs, by name.
        partial: The classes of a partial target, or how many of the alphabetically first.
        lists: Name templates of the list file that defines a domain ``{}``, in order of priority.
        test_list: The name template of a domain's held-out list, if scoring is inductive.
        aliases: A domain's alternative name in published lists and copies.
    """

    title: str
    domains: tuple[str, ...]
    homepage: str
    folders: tuple[str, ...] = field(repr=False)
    downloads: Mapping[str, Download] = field(repr=False)
    partial: tuple[str, ...] | int | None = None
    lists: tuple[str, ...] = field(default=(), repr=False)
    test_list: str | None = field(default=None, repr=False)
    aliases: Mapping[str, str] = field(default_factory=dict, repr=False)

    def domain(self, name: str) -> str:
        """Resolve a domain name.

        Args:
            name: A domain's name or a unique prefix of it, in any case.

        Returns:
            The matching item of ``domains``.
        """
        matches = [known for known in self.domains if class_key(known).startswith(class_key(name))]
        if len(matches) != 1:
            raise InputError(
                f"{self.title} has no domain {name!r}: choose from {', '.join(self.domains)}."
            )
        return matches[0]


_OFFICE31 = "https://github.com/pykale/data/raw/d6cbe90d79a5470695a703a2c80995dc771d1fa5/images"
_OFFICE31_IMAGE_COUNTS = {"amazon": 2_817, "dslr": 498, "webcam": 795}

_OFFICEHOME_DOMAINS = ("Art", "Clipart", "Product", "Real World")
_OFFICEHOME_ARCHIVE = Download(
    "https://drive.usercontent.google.com/download"
    "?id=1uY0pj7oFsjMxRwaD3Sxy0jgel0fsYXLC&export=download&confirm=t",
    "officehome/OfficeHomeDataset_10072016",
    class_count=65,
    image_count=15_588,
)

_VISDA = "http://csr.bu.edu/ftp/visda17/clf"
_VISDA_IMAGE_COUNTS = {"train": 152_397, "validation": 55_388}

_DOMAINNET = "http://csr.bu.edu/ftp/visda/2019/multi-source"
_DOMAINNET_ARCHIVES = {
    domain: Download(f"{_DOMAINNET}/{prefix}{domain}.zip", f"domainnet/{domain}", md5)
    for domain, prefix, md5 in [
        ("clipart", "groundtruth/", "cd0d8f2d77a4e181449b78ed62bccf1e"),
        ("infograph", "", "720380b86f9e6ab4805bb38b6bd135f8"),
        ("painting", "groundtruth/", "1ae32cdb4f98fe7ab5eb0a351768abfd"),
        ("quickdraw", "", "bdc1b6f09f277da1a263389efe0c7a66"),
        ("real", "", "dcc47055e8935767784b7162e7c7cca6"),
        ("sketch", "", "658d8009644040ff7ce30bb2e820850f"),
    ]
}
_DOMAINNET_LISTS = {
    name: Download(f"{_DOMAINNET}/domainnet/txt/{name}", f"domainnet/{name}", md5, is_archive=False)
    for name, md5 in [
        ("clipart_train.txt", "b4349693a7f9c05c53955725c47ed6cb"),
        ("clipart_test.txt", "f5ddbcfd657a3acf9d0f7da10db22565"),
        ("infograph_train.txt", "379b50054f4ac2018dca4f89421b92d9"),
        ("infograph_test.txt", "779626b50869edffe8ea6941c3755c71"),
        ("painting_train.txt", "7db0e7ca73ad9982f6e1f7f3ef372c0a"),
        ("painting_test.txt", "232b35dc53f26d414686ae579e38d9b5"),
        ("quickdraw_train.txt", "b732ced3939ac8efdd8c0a889dca56cc"),
        ("quickdraw_test.txt", "c1a828fdfe216fb109f1c0083a252c6f"),
        ("real_train.txt", "8ebf02c2075fadd564705f0dc7cd6291"),
        ("real_test.txt", "6098816791c3ebed543c71ffa11b9054"),
        ("sketch_train.txt", "1233bd18aa9a8a200bf4cecf1c34ef3e"),
        ("sketch_test.txt", "d8a222e4672cfd585298aa14d02ea441"),
    ]
}

_DOMAINNET126 = "https://raw.githubusercontent.com/VisionLearningGroup/SSDA_MME/master/data/txt"
_DOMAINNET126_LIST = "labeled_source_images_{}.txt"
_DOMAINNET126_IMAGE_COUNTS = {
    "clipart": 18_703,
    "painting": 31_502,
    "real": 70_358,
    "sketch": 24_582,
}
_DOMAINNET126_LISTS = {
    name: Download(
        f"{_DOMAINNET126}/multi/{name}", f"domainnet/{name}", None, 126, count, is_archive=False
    )
    for domain, count in _DOMAINNET126_IMAGE_COUNTS.items()
    for name in [_DOMAINNET126_LIST.format(domain)]
}

_MNIST = "https://ossci-datasets.s3.amazonaws.com/mnist"
_MNIST_FILES = {
    name: Download(f"{_MNIST}/{name}.gz", f"MNIST/raw/{name}", md5, is_archive=False)
    for name, md5 in [
        ("train-images-idx3-ubyte", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte", "ec29112dd5afa0611ce80d1b7f02629c"),
    ]
}
_USPS = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass"
_USPS_FILES = {
    name: Download(f"{_USPS}/{name}", f"USPS/{name}", md5, is_archive=False)
    for name, md5 in [
        ("usps.bz2", "ec16c51db3855ca6c91edd34d0e9b197"),
        ("usps.t.bz2", "8ea070ee2aca1ac39742fdd1ef5ed118"),
    ]
}

DATASETS = {
    "office31": DatasetInfo(
        title="Office-31",
        domains=tuple(_OFFICE31_IMAGE_COUNTS),
        homepage="https://faculty.cc.gatech.edu/~judy/domainadapt/",
        folders=("office31", "office", "Original_images", "image_list"),
        downloads={
            name: Download(f"{_OFFICE31}/office/{name}.zip", f"office31/{name}", None, 31, count)
            for name, count in _OFFICE31_IMAGE_COUNTS.items()
        },
        partial=(
            *("back_pack", "bike", "calculator", "headphones", "keyboard"),
            *("laptop_computer", "monitor", "mouse", "mug", "projector"),
        ),
        lists=("{}.txt", "{}_list.txt"),
    ),
    "officehome": DatasetInfo(
        title="Office-Home",
        domains=_OFFICEHOME_DOMAINS,
        homepage="https://www.hemanthdv.org/officeHomeDataset.html",
        folders=("officehome", "OfficeHomeDataset_10072016", "image_list"),
        downloads=dict.fromkeys(_OFFICEHOME_DOMAINS, _OFFICEHOME_ARCHIVE),
        partial=25,
        aliases={"Real World": "Real"},
        lists=("{}.txt", "{}_list.txt"),
    ),
    "visda": DatasetInfo(
        title="VisDA-2017",
        domains=tuple(_VISDA_IMAGE_COUNTS),
        homepage="https://github.com/VisionLearningGroup/taskcv-2017-public",
        folders=("visda", "visda2017", "visda17", "visda-c"),
        downloads={
            name: Download(f"{_VISDA}/{name}.tar", f"visda/{name}", None, 12, count)
            for name, count in _VISDA_IMAGE_COUNTS.items()
        },
        partial=6,
        lists=("image_list.txt", "{}_list.txt"),
    ),
    "domainnet": DatasetInfo(
        title="DomainNet",
        domains=tuple(_DOMAINNET_ARCHIVES),
        homepage="https://ai.bu.edu/M3SDA/",
        folders=("domainnet", "image_list", "splits", "txt"),
        downloads=_DOMAINNET_ARCHIVES | _DOMAINNET_LISTS,
        lists=("{}_train.txt",),
        test_list="{}_test.txt",
    ),
    "domainnet126": DatasetInfo(
        title="DomainNet-126",
        domains=tuple(_DOMAINNET126_IMAGE_COUNTS),
        homepage="https://github.com/VisionLearningGroup/SSDA_MME",
        folders=("domainnet126", "domainnet", "multi", "txt"),
        downloads=_DOMAINNET_ARCHIVES | _DOMAINNET126_LISTS,
        lists=(_DOMAINNET126_LIST,),
    ),
    "digits": DatasetInfo(
        title="Digits",
        domains=("mnist", "usps"),
        homepage="torchvision.datasets",
        folders=("digits", "MNIST", "raw", "USPS"),
        downloads=_MNIST_FILES | _USPS_FILES,
        partial=5,
    ),
}


def data_folder() -> Path:
    """Return the default data directory: ``$GDA_DATA``, or else the cache directory."""
    return Path(os.environ.get("GDA_DATA") or get_cache_directory()).expanduser()


class Layout:
    """Locates a data set's files and directories, ignoring case and separators in their names.

    Args:
        info: The data set.
        root: The directory that contains it, or its own directory.
    """

    def __init__(self, info: DatasetInfo, root: Path) -> None:
        self.info = info
        ancestor = next(path for path in (root, *root.parents) if os.path.lexists(path))
        # Downloads go to the last root.
        self.roots = [root] if os.access(ancestor, os.W_OK) else [root, get_cache_directory()]

    def find_path(self, name: str, *extra_directories: Path) -> Path | None:
        """Return the file or non-empty directory ``name``. ``extra_directories`` have priority."""
        nested = (path for root in self.roots for path in self._walk_directories(root))
        for directory in (*extra_directories, *nested):
            if path := self.find_child(directory, name):
                return path
        return None

    def find_child(self, directory: Path, name: str) -> Path | None:
        """Return the file or non-empty directory ``name`` in ``directory``, or else its alias."""
        aliases = (name.replace(domain, alias) for domain, alias in self.info.aliases.items())
        paths = (path for form in (name, *aliases) for path in _match_children(directory, form))
        return next((path for path in paths if path.is_file() or any(path.glob("*"))), None)

    def require_path(self, name: str) -> Path:
        """Return the file or directory ``name``, after downloading it if it is absent."""
        if path := self.find_path(name):
            return path
        download = self.info.downloads[name]
        fetch_download(download, self.roots[-1], self.info.homepage)
        if path := self.find_path(name):
            return path
        raise InputError(
            f"{self.roots[-1] / download.path} has no {name!r}: get it from {self.info.homepage}, "
            "or remove the directory to download it again."
        )

    def _walk_directories(self, directory: Path, depth: int = _MAX_NESTING_DEPTH) -> Iterator[Path]:
        """Yield the data set's own directories below ``directory``, and then ``directory``."""
        for name in self.info.folders if depth else ():
            for child in _match_children(directory, name):
                yield from self._walk_directories(child, depth - 1)
        yield directory


def _match_children(directory: Path, name: str) -> list[Path]:
    return sorted(path for path in directory.glob("*") if class_key(path.name) == class_key(name))
