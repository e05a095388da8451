"""A fit uses no operator that torch documents as lacking a deterministic CUDA kernel."""

import re

import pytest
import torch
from samples import make_feature_domains
from torch.utils._python_dispatch import TorchDispatchMode

from gda import DomainAdapter
from gda.graph import knn_graph, spectral_distance

NONDETERMINISTIC = re.compile(
    r"aten\.((nan)?median\.dim|kthvalue|histc|put_?\.|nll_loss2d"
    r"|(upsample_\w*(linear|cubic)|grid_sampler|_?adaptive_\w+_pool|reflection_pad)\w*_backward)"
)


class OperatorRecorder(TorchDispatchMode):
    """Collects the nondeterministic operators that are dispatched, on any device."""

    def __init__(self):
        super().__init__()
        self.operators = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        is_weighted_bincount = "bincount" in str(operator) and len(args) > 1 and args[1] is not None
        if is_weighted_bincount or NONDETERMINISTIC.match(str(operator)):
            self.operators.add(str(operator))
        return operator(*args, **kwargs or {})


def test_the_recorder_detects_nondeterministic_operators():
    x = torch.ones(1, 1, 4, requires_grad=True)
    with OperatorRecorder() as recorder:
        torch.nn.functional.interpolate(x, 3, mode="linear").median(dim=2).values.sum().backward()
    assert recorder.operators == {"aten.median.dim", "aten.upsample_linear1d_backward.default"}


def test_spectral_distance_of_unequal_graphs_is_deterministic():
    x = torch.randn(20, 4, requires_grad=True)
    with OperatorRecorder() as recorder:
        spectral_distance(knn_graph(x[:8]), knn_graph(x[8:])).backward()
    assert not recorder.operators


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "spa", "gpda", "cdan", "bsp", "mcc", "pada", "iwan"])
def test_fit_and_predict_are_deterministic(method):
    domains = make_feature_domains()
    model = DomainAdapter(method) if method == "auto" else DomainAdapter(method, steps=2)
    with OperatorRecorder() as recorder:
        model.fit(domains.source, domains.labels, X_target=domains.target).predict(domains.target)
    assert not recorder.operators
