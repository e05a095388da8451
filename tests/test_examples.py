import csv
import runpy
import signal
from pathlib import Path

import pytest
from torch_geometric.nn import ChebConv, GATv2Conv, GCNConv, SAGEConv
from trees import make_tree

from gda import DomainAdapter
from gda.methods import GPDA

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.slow


def run_example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


@pytest.fixture
def run_office_example(tmp_path, monkeypatch):
    """Run an example on a generated Office-31 tree, and return its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GDA_DATA", str(make_tree("office31", tmp_path / "data", per_class=2)))
    handler = signal.getsignal(signal.SIGTERM)

    def run_with_flags(name, *flags):
        monkeypatch.setattr("sys.argv", [name, "--backbone=digits_cnn", "--steps=2", *flags])
        with pytest.raises(SystemExit) as exit_info:
            run_example(name)
        return exit_info.value.code

    yield run_with_flags
    signal.signal(signal.SIGTERM, handler)


def test_compare_layers_trains_each_layer():
    example = run_example("compare_layers")
    layers = [
        example["models"][name].network_.method.graph_encoder.convs[0] for name in example["LAYERS"]
    ]
    expected = [GCNConv, GATv2Conv, SAGEConv, ChebConv]
    assert all(isinstance(layer, cls) for layer, cls in zip(layers, expected, strict=True))
    assert min(example["accuracies"].values()) > 0.5


def test_custom_graph_raises_accuracy_and_agreement_within_bursts():
    example = run_example("custom_graph")
    assert example["agreements"]["With bursts"] > example["agreements"]["Default graph"]
    assert example["accuracies"]["With bursts"] > example["accuracies"]["Default graph"] + 0.04


def test_own_loop_learns_and_fills_the_memory_bank():
    example = run_example("own_loop")
    assert example["accuracy"] > 0.5
    assert example["method"].neighbors.bank.written.float().mean() > 0.9


def test_monthly_updates_learn_the_new_class(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = run_example("monthly_updates")
    assert (example["rejected"] == (example["january_truth"] == "leaking")).mean() > 0.95
    assert example["accuracy"] > 0.95


def test_few_shot_labels_raise_accuracy():
    accuracies = run_example("few_shot")["accuracies"]
    assert accuracies[3] > accuracies[0]


def test_text_embeddings_classify_chat_messages():
    pytest.importorskip("transformers")
    try:
        example = run_example("text_embeddings")
    except OSError as error:
        pytest.skip(f"The sentence model cannot be downloaded: {error}")
    assert example["accuracy"] > 0.75


def test_demo_gains_15_points_over_source_only():
    example = run_example("demo")
    assert example["after"] - example["before"] > 0.15


def test_spa_figures_writes_two_figures_per_method(run_office_example, capsys):
    assert run_office_example("spa_figures") == 0
    assert len(list(Path("figures").glob("*.pdf"))) == 8
    assert len(capsys.readouterr().out.splitlines()) == 5


@pytest.mark.parametrize(("name", "row_count"), [("gpda_office31", 20), ("spa_office31", 24)])
@pytest.mark.parametrize("mode", ["--frozen", "--finetune"])
def test_office_example_predicts_each_target_image(run_office_example, name, row_count, mode):
    assert run_office_example(name, mode) == 0
    with Path("run/predictions.csv").open() as file:
        assert len(list(csv.DictReader(file))) == row_count


def test_gpda_example_resumes_overwrites_and_swaps_the_layer(
    run_office_example, monkeypatch, capsys
):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    def run_gpda(*flags):
        return run_office_example("gpda_office31", "--frozen", *flags)

    def load_layer_type():
        return type(DomainAdapter.load("run").network_.method.graph_encoder.convs[0])

    with monkeypatch.context() as patch:
        patch.setattr(GPDA, "forward", raise_interrupt)
        assert run_gpda() == 130
    assert "with --resume" in capsys.readouterr().err
    assert run_gpda("--resume") == 0
    assert issubclass(load_layer_type(), GCNConv)
    summary = capsys.readouterr().out

    assert "holds a finished run" in run_gpda()
    with monkeypatch.context() as patch:
        patch.setattr(GPDA, "forward", raise_interrupt)
        assert run_gpda("--resume") == 0
    assert capsys.readouterr().out == summary

    assert run_gpda("--overwrite", "--conv=SAGEConv") == 0
    assert load_layer_type() is SAGEConv
    assert run_gpda("--overwrite", "--method=source_only") == 0
