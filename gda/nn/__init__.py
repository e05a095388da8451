"""Network modules: backbones, heads, the graph encoder, running statistics and novelty scoring."""

from gda.nn.backbones import create_encoder
from gda.nn.graph_encoder import Conv, GraphEncoder
from gda.nn.heads import Bottleneck, Discriminator, Norm, Standardizer, reverse_gradient
from gda.nn.image_encoder import ImageEncoder, Preprocessing
from gda.nn.memory import MemoryBank, MovingCentroids
from gda.nn.novelty import Novelty

__all__ = [
    "Bottleneck",
    "Conv",
    "Discriminator",
    "GraphEncoder",
    "ImageEncoder",
    "MemoryBank",
    "MovingCentroids",
    "Norm",
    "Novelty",
    "Preprocessing",
    "Standardizer",
    "create_encoder",
    "reverse_gradient",
]
