"""The report's section on graphs."""

import re

import numpy as np
import pytest
from graph_samples import sample_graph, save_graph

from gda import DomainAdapter
from gda.data import Task, read_domain
from gda.report import write_report
from gda.report.graphs import summarize_graphs

SOURCE, TARGET = sample_graph(60), sample_graph(45, noise=2.5, seed=1)


def fit_files(directory, **replacements):
    paths = (
        save_graph(directory / f"{g.num_nodes}.npz", g, **replacements) for g in (SOURCE, TARGET)
    )
    task = Task(*map(read_domain, paths))
    return task, DomainAdapter().fit(task.source, X_target=task.target)


def test_homophily_uses_the_given_predictions_and_the_source_labels(tmp_path):
    task, model = fit_files(tmp_path)
    predictions = np.where(np.arange(45) < 40, (np.arange(45) % 2).astype(str), "unknown")
    graphs = summarize_graphs(model, task.source, task.target, predictions)
    pairs = [(a, b) for a, b in TARGET.edge_index.T.tolist() if a < b]
    expected = np.mean([a % 2 == b % 2 for a, b in pairs if b < 40])
    assert graphs["target"].homophily.observed == pytest.approx(expected)
    assert graphs["target"].edge_count == len(pairs)
    assert graphs["source"].homophily.observed == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("replacements", "curves"), [({}, ["source", "target"]), ({"edge_index": None}, ["target"])]
)
def test_page_shows_homophily_and_spectra(tmp_path, replacements, curves):
    task, model = fit_files(tmp_path, **replacements)
    write_report(tmp_path, task, model, model)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    section = page.partition('<section id="graph">')[2].partition("</section>")[0]
    labels, graph = model.transduction_, model.graph_
    edges = graph.edge_index if replacements else TARGET.edge_index
    pairs = {(min(pair), max(pair)) for pair in edges.T.tolist()}
    homophily = np.mean([labels[a] == labels[b] for a, b in pairs if a != b])
    assert re.search(rf"<td>Homophily</td>.*<td>{homophily:.1%}</td></tr>", section)
    assert re.findall(r'<polyline class="(\w+)"', section) == curves
    assert ("no edges of its own" in section) == bool(replacements)
