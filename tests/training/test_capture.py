"""A step reads nothing from the device, and replaying it equals running it."""

import copy
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from samples import make_feature_domains, make_image_domains
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from gda.errors import DivergenceError, InputError
from gda.estimator.config import create_method
from gda.graph import knn_graph, neighbors
from gda.methods import BSP, CDAN, DANN, GPDA, IWAN, MCC, NPL, PADA, SPA, GuidedTraining, SourceOnly
from gda.nn import create_encoder
from gda.training import Schedule, Trainer, capture
from gda.training.batches import BatchLoader
from gda.training.capture import CapturedStep, HostReadCounter
from gda.training.step import Step, TrainingModel

CPU = torch.device("cpu")
SOLVER_COUNTS = {SPA: 1, BSP: 2} | dict.fromkeys(
    [GPDA, DANN, CDAN, PADA, IWAN, MCC, NPL, GuidedTraining, SourceOnly], 0
)


def build_method(method_class, domains, in_features=8, **options):
    torch.manual_seed(0)
    options |= {"channels": 8} if method_class is GPDA else {}
    return create_method(method_class, in_features, 3, len(domains.target), options | {"width": 8})


def count_host_reads(function):
    solvers = []

    def run_solver(solve, *args, **kwargs):
        solvers.append(solve)
        return solve(*args, **kwargs)

    with HostReadCounter(run_solver) as counter:
        function()
    return len(solvers), counter.reads


def test_the_counter_detects_each_kind_of_read():
    x = torch.eye(2)
    for read in (x.sum().item, x.nonzero, x.unique, x.to_sparse, lambda: x[x > 0]):
        assert len(count_host_reads(read)[1]) == 1
    assert count_host_reads(partial(torch.linalg.eigvalsh, x)) == (1, [])


@pytest.mark.parametrize(("method_class", "solver_count"), SOLVER_COUNTS.items())
def test_only_the_eigensolver_reads_from_the_device(method_class, solver_count):
    domains = make_feature_domains()
    model = TrainingModel(torch.nn.Identity(), build_method(method_class, domains), CPU)
    run_step = Step(model, Schedule().create_optimizer(model.method, model.encoder))
    batch = BatchLoader(domains, 32, 0, CPU)[0]
    assert count_host_reads(partial(run_step, batch, torch.tensor(0.5))) == (solver_count, [])


class SimulatedGPU(TorchDispatchMode):
    """Imitates CUDA graphs: a replay runs the recorded operators on the same memory."""

    def __init__(self):
        super().__init__()
        self.recording, self.replay_count = None, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if self.recording is not None:
            assert operator is not torch.ops.aten.lift_fresh.default, "a copy from the host"
            if not operator.is_view:
                aliases = [x.detach() if torch.is_tensor(x) else x for x in tree_leaves(result)]
                self.recording.append((partial(operator, *args, **kwargs or {}), aliases))
        return result

    def create_graph(self):
        calls = []
        return SimpleNamespace(
            capture_begin=lambda *_, **__: setattr(self, "recording", calls),
            capture_end=lambda: setattr(self, "recording", None),
            replay=partial(self.replay, calls),
        )

    @torch.no_grad()
    def replay(self, calls):
        self.replay_count += 1
        for call, outputs in calls:
            for output, value in zip(outputs, tree_leaves(call()), strict=True):
                if torch.is_tensor(output):
                    output.copy_(value)


@pytest.fixture
def gpu(monkeypatch):
    simulated, original_capture = SimulatedGPU(), CapturedStep._capture

    def capture_without_side_effects(step, batch):
        state = copy.deepcopy(step.model.state_dict())
        with torch.random.fork_rng([]), simulated:
            is_captured = original_capture(step, batch)
        step.model.load_state_dict(state)
        return is_captured

    for name in ("Stream", "graph_pool_handle", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: None)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", simulated.create_graph)
    monkeypatch.setattr(neighbors, "COMPILED", False)  # as in a step on a GPU
    monkeypatch.setattr(capture, "_forbid_synchronization", nullcontext)
    monkeypatch.setattr(CapturedStep, "_use_stream", nullcontext)
    monkeypatch.setattr(CapturedStep, "_capture", capture_without_side_effects)
    monkeypatch.setattr(
        Trainer, "_create_step", lambda self, *args: (CapturedStep if self.capture else Step)(*args)
    )
    return simulated


def train(method_class, capture, device="cpu", images=False, **options):
    domains = make_image_domains() if images else make_feature_domains()
    method = build_method(method_class, domains, 100 if images else 8, dropout=0.2, **options)
    encoder = create_encoder("digits_cnn") if images else None
    history = Trainer(Schedule(16, 8), device, capture=capture).fit(method, domains, encoder)
    return history.losses, method.state_dict()


def assert_equal_training(method_class, **options):
    captured, eager = (train(method_class, capture, **options) for capture in (True, False))
    torch.testing.assert_close(captured, eager, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method_class", SOLVER_COUNTS)
def test_replayed_training_equals_eager_training(gpu, method_class):
    assert_equal_training(method_class)
    assert gpu.replay_count >= 10 * (2 + SOLVER_COUNTS[method_class])


def test_a_refresh_does_not_capture_the_step_again(gpu):
    train(GPDA, capture=True)  # 16 steps, with a refresh every 4
    assert gpu.replay_count == 2 * (16 - capture.WARMUP_STEPS)


def test_a_users_graph_function_is_not_captured(gpu):
    assert_equal_training(SPA, graph=lambda nodes: knn_graph(nodes, 3))
    assert gpu.replay_count == 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("method_class", SOLVER_COUNTS)
def test_captured_training_equals_eager_training_on_a_gpu(method_class):
    assert_equal_training(method_class, device="cuda")


def test_a_users_method_or_hook_is_not_builtin():
    class CustomMethod(SourceOnly):
        pass

    hooked = SourceOnly(8, 3)
    hooked.classifier.register_forward_hook(print)
    methods = [GPDA(8, 3, channels=8), CustomMethod(8, 3), hooked]
    models = [TrainingModel(torch.nn.Identity(), method, CPU) for method in methods]
    assert [model.is_builtin for model in models] == [True, False, False]


def test_a_users_graph_is_validated_within_a_step():
    def build_negative_graph(nodes):
        graph = knn_graph(nodes)
        graph.edge_weight = -graph.edge_weight
        return graph

    with pytest.raises(InputError, match="must not be negative"):
        train(SPA, capture=False, graph=build_negative_graph)


@pytest.mark.parametrize("method_class", [SPA, GPDA, BSP])
def test_divergence_is_reported_without_validation_in_the_step(method_class):
    domains = make_feature_domains()
    with pytest.raises(DivergenceError):
        Trainer(Schedule(8, 8, 1e30), "cpu").fit(build_method(method_class, domains), domains)
