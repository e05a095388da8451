"""The benchmark's programs perform the work that they time."""

from functools import partial

import numpy as np
import pytest
import torch
from graph_samples import sample_graph, save_graphs

from bench import calls, gda_runner, graph_peer, peers, reference_loop
from bench.measurement import Measurement, Round, compare_runtimes
from bench.summary import format_summary, summarize_speed, update_page
from bench.tables import format_comparison
from bench.workloads import ImageTask, generate_vector_task, load_vector_task
from gda.data import Batch
from gda.methods import DANN, GPDA, SPA
from gda.nn import ImageEncoder
from gda.training import Schedule, Trainer

ROUND = Round(warmup_steps=1, timed_steps=50, batch_size=8, is_scored=True)


@pytest.fixture
def task(image_directories):
    torch.manual_seed(0)
    return ImageTask(
        *image_directories, "test_resnet", image_size=16, pretrained=False, device="cpu"
    )


@pytest.mark.slow
def test_reference_loop_learns_the_classes(task):
    assert reference_loop.measure_finetuning(task, ROUND, worker_count=0).accuracy > 60


@pytest.mark.slow
@pytest.mark.parametrize("method_class", [gda_runner.BackboneOnly, SPA, GPDA])
def test_gda_finetuning_learns_the_classes(task, method_class):
    # Chance is 33%. From random weights, rounding determines whether the third class is learned.
    assert gda_runner.measure_finetuning(method_class, task, ROUND).accuracy > 60


def test_backbone_only_encodes_both_domains_in_each_step(task, monkeypatch):
    batch_sizes, original_prepare = [], ImageEncoder.prepare

    def record_batch_size(encoder, images):
        batch_sizes.append(len(images))
        return original_prepare(encoder, images)

    monkeypatch.setattr(ImageEncoder, "prepare", record_batch_size)
    round_ = Round(warmup_steps=1, timed_steps=2, batch_size=4)
    gda_runner.measure_finetuning(gda_runner.BackboneOnly, task, round_)
    assert batch_sizes == [8, 8, 8]


def test_exported_features_load_as_a_vector_task(task, tmp_path):
    reference_loop.export_features(task, 0, tmp_path / "features.npz")
    vector_task = load_vector_task(tmp_path / "features.npz")
    assert vector_task.class_count == 3
    assert len(vector_task.X_target) == len(list(task.target.glob("*/*")))


def test_gda_training_learns_the_classes_of_vectors():
    torch.manual_seed(0)
    load_task = partial(generate_vector_task, 300, 200, dimensions=128, class_count=5)
    assert gda_runner.measure_training(DANN, load_task, steps=40).accuracy > 60


def test_comparison_table_has_speed_ratios_and_error_messages():
    results = {"slow": Measurement(6.0), "fast": Measurement(2.0), "old": "ImportError: missing"}
    lines = format_comparison(results, ["slow", "old"], (12, "Steps")).splitlines()
    assert [cell.strip() for cell in lines[3].strip("|").split("|")] == ["fast", "6", "3.00×"]
    assert lines[-1] == "**old failed:** ImportError: missing"


def test_speed_figure_is_omitted_if_a_program_failed():
    results = {"peer": Measurement(6.0, 80), "gda": Measurement(2.0, 90), "old": "ImportError"}
    [figure] = summarize_speed(results, "gda", "peer", "Training")
    assert (figure.result, figure.accuracy) == ("3.00× the speed", "90.0 against 80.0")
    assert not list(summarize_speed(results, "gda", "old", "Training"))


def measure_seed():
    return Measurement(1.0, accuracy=10.0 * torch.initial_seed())


@pytest.mark.slow
def test_accuracy_is_the_mean_over_one_seed_per_round():
    [result] = compare_runtimes({"seed": measure_seed}, round_count=3).values()
    assert result.format_accuracy() == "10.0 ± 10.0"  # of 0, 10 and 20


def test_page_update_keeps_the_rows_that_were_not_measured(tmp_path):
    def create_row(name, hardware, result):
        return f"`{name}`", hardware, "Work", "Peer", result, ""

    kept = [create_row("a", "GPU", "3×"), create_row("b", "CPU", "4×")]
    page, new_row = tmp_path / "speed.md", create_row("a", "CPU", "2×")
    old_table = format_summary([*kept, create_row("a", "CPU", "1×")])
    page.write_text(f"Before\n\n{old_table}\nAfter\n", encoding="utf-8")
    update_page(page, [new_row], ["a", "b"])
    expected = f"Before\n\n{format_summary([new_row, *kept])}\nAfter\n"
    assert page.read_text(encoding="utf-8") == expected


def test_host_reads_are_counted():
    load_task = partial(generate_vector_task, 64, 64, dimensions=8, class_count=3)
    assert [gda_runner.count_host_reads(method, load_task) for method in (SPA, GPDA)] == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("name", calls.CALLS)
def test_each_timed_call_returns_a_result(name):
    assert calls.CALLS[name](calls.WARMUP_ROWS)() is not None


@pytest.mark.slow
def test_graph_programs_learn_the_classes(tmp_path):
    torch.manual_seed(0)
    graphs = {"a": sample_graph(), "b": sample_graph(90, shift=0.2, seed=1)}
    file = save_graphs(tmp_path / "graphs.npz", graphs)
    assert graph_peer.measure_peer(file, ("a", "b"), epoch_count=30).accuracy > 80
    assert graph_peer.measure_default(file, ("a", "b")).accuracy > 80


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # of skada's dependencies
def test_skada_and_gda_train_dann_to_equal_weights_on_equal_batches():
    pytest.importorskip("skada")
    task, steps = generate_vector_task(32, 32, dimensions=16, class_count=4), 20  # one batch each
    torch.manual_seed(0)
    peer = peers.create_skada_model("DANN", task, epoch_count=steps)
    X, y = np.concatenate([task.X, task.X_target]), np.concatenate([task.y, np.full(32, -1)])
    peer.fit(X, y, sample_domain=np.repeat([1, -2], 32))
    torch.manual_seed(0)
    method = DANN(16, 4)
    # skada's label of the source is 0 and gda's is 1.
    for parameter in method.adversarial.discriminator[2].parameters():
        parameter.data.neg_()
    domains = Batch(*map(torch.from_numpy, (task.X, task.y, task.X_target)))
    Trainer(Schedule(steps), "cpu").fit(method, domains)
    expected = peer.module_.base_module_.bottleneck.state_dict()
    torch.testing.assert_close(method.bottleneck.state_dict(), expected)
