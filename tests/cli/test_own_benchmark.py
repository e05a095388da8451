"""``gda benchmark`` on a user's domains."""

import re
from pathlib import Path

import numpy as np
import pytest
from graph_samples import sample_graph, save_graph, save_graphs
from tables import sample_patients

from gda import DomainAdapter

GRAPHS = {"a": sample_graph(), "a_b": sample_graph(90, shift=0.2, seed=1)}


@pytest.mark.slow
def test_archive_and_directory_of_graphs_score_as_the_estimator_does(run_gda, read_rows):
    save_graphs("all.npz", GRAPHS)
    Path("domains").mkdir()
    Path("domains/README.txt").write_text("Two graphs.")
    for name, graph in GRAPHS.items():
        save_graph(f"domains/{name}.npz", graph)
    expected = [
        np.mean(DomainAdapter().fit(source, X_target=target).transduction_ == target.y.numpy())
        for source, target in (GRAPHS.values(), reversed(GRAPHS.values()))
    ]
    for domains in ("all.npz", "domains"):  # the first run's output is not a domain of the second
        assert run_gda("benchmark", domains, "--seeds=1", "--out=domains/table").exit_code == 0
        results = read_rows("domains/table/results.csv")
        assert [(row["source"], row["target"]) for row in results] == [("a", "a_b"), ("a_b", "a")]
        assert [float(row["accuracy"]) for row in results] == pytest.approx(expected)


@pytest.mark.slow
def test_named_gnn_trains_with_labelled_target_nodes(run_gda):
    save_graphs("all.npz", GRAPHS)
    flags = "--method=spa", "--backbone=gcn", "--steps=30", "--shots=1", "--tasks=a:a_b"
    exit_code, output = run_gda("benchmark", "all.npz", "--seeds=1", *flags)
    assert exit_code == 0, output
    assert "gcn, fine-tuned" in output
    assert float(Path("table/table.csv").read_text().split(",")[-1]) > 85


@pytest.mark.slow
def test_own_gnn_is_benchmarked_saved_and_loaded(run_gda):
    save_graphs("all.npz", GRAPHS)
    Path("own_gnn.py").write_text(
        "from torch_geometric.nn import GCN\ndef build(): return GCN(-1, 8, 1)\n"
    )
    flags = "--backbone=own_gnn:build", "--method=source_only", "--steps=2"
    exit_code, output = run_gda("benchmark", "all.npz", "--seeds=1", "--tasks=a:a_b", *flags)
    assert exit_code == 0, output
    assert "complete target; GCN " in output
    paths = [save_graph(f"{name}.npz", graph) for name, graph in GRAPHS.items()]
    accuracy = re.search(r"Accuracy: [\d.]+%", run_gda("adapt", *paths, *flags).output)[0]
    assert accuracy in run_gda("evaluate", "run", paths[1], flags[0]).output


@pytest.mark.slow
def test_directory_of_tables(run_gda, read_rows):
    Path("sites").mkdir()
    sample_patients().to_csv("sites/north|1.csv", index=False)
    sample_patients(60, seed=1, shift=0.3).to_parquet("sites/south.parquet")
    flags = "--label-column=diagnosis", "--id-column=patient", "--seeds=1"
    assert r"south→north\|1" in run_gda("benchmark", "sites", *flags).output
    assert all(float(row["accuracy"]) > 0.9 for row in read_rows("table/results.csv"))


@pytest.mark.slow
def test_directory_of_image_directories(run_gda, image_directories, backbone_flags, read_rows):
    flags = "--seeds=1", "--tasks=source:target", *backbone_flags
    assert run_gda("benchmark", image_directories[0].parent, *flags).exit_code == 0
    assert float(read_rows("table/results.csv")[0]["accuracy"]) > 0.9


@pytest.mark.parametrize(
    ("arrays", "arguments", "message"),
    [
        ({"X_a": None, "edge_index_a": None}, ["all.npz"], "needs at least two"),
        ({"y_a": None}, ["all.npz"], "add y_a"),
        (
            {"edge_index_a": [[0], [120]]},
            ["all.npz"],
            "domain a: edge_index has the node index 120",
        ),
        ({}, ["all.npz", "--tasks=a:c"], "no domain 'c': choose from a, a_b"),
        ({}, ["all.npz", "--partial"], "need a built-in recipe"),
        ({}, ["missing.npz"], "missing.npz"),
        ({}, ["office31", "--label-column=y"], "need your own domains"),
    ],
)
def test_invalid_domains_are_refused(run_gda, arrays, arguments, message):
    save_graphs("all.npz", GRAPHS, **arrays)
    exit_code, output = run_gda("benchmark", *arguments)
    assert exit_code == 1
    assert message in output
