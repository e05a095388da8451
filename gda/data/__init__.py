"""Read domains from disk, decode their images, and load the benchmarks' tasks."""

from gda.data.batch import Batch
from gda.data.class_names import class_key, find_unlabeled_rows, unify_spellings
from gda.data.columns import ColumnRoles
from gda.data.datasets import DATASETS, DatasetInfo, data_folder
from gda.data.decoding import MAX_PIXELS, UnreadableImagesError, decode_image, unreadable_images
from gda.data.delimited import write_csv
from gda.data.digits import font_digits, handwritten_digits
from gda.data.domain import Domain
from gda.data.images import DatasetImages, ImageFiles, Images, decode_all
from gda.data.reading import read_domain
from gda.data.tasks import Task, load_task

__all__ = [
    "DATASETS",
    "MAX_PIXELS",
    "Batch",
    "ColumnRoles",
    "DatasetImages",
    "DatasetInfo",
    "Domain",
    "ImageFiles",
    "Images",
    "Task",
    "UnreadableImagesError",
    "class_key",
    "data_folder",
    "decode_all",
    "decode_image",
    "find_unlabeled_rows",
    "font_digits",
    "handwritten_digits",
    "load_task",
    "read_domain",
    "unify_spellings",
    "unreadable_images",
    "write_csv",
]
