"""The comparisons. To add one, write a generator of paragraphs and figures, and list it here."""

from collections.abc import Callable
from functools import partial

import torch

from bench import gda_runner, graph_peer, graphs, images, interfaces, peers
from bench.measurement import (
    compare_runtimes,
    select_measurements,
)
from bench.options import Options
from bench.summary import Figure, Output, summarize_speed
from bench.tables import format_comparison
from bench.workloads import generate_vector_task
from gda.data import data_folder
from gda.estimator import DomainAdapter
from gda.methods import DANN, GPDA, SPA


def compare_vector_training(options: Options) -> Output:
    """Train on feature vectors of the size of Office-31 A→W: gda against its peers."""
    # 17 epochs equal the default 1,500 steps. Accuracy still oscillates in a shorter schedule.
    sizes = (320, 160, 2, 1) if options.quick else (2817, 795, 17, 3)
    source_count, target_count, epoch_count, round_count = sizes
    load_task = partial(generate_vector_task, source_count, target_count, 2048, 31)
    steps = epoch_count * peers.count_epoch_steps(source_count, target_count)
    yield (
        f"{source_count:,} and {target_count:,} generated vectors of 2,048 dimensions in 31 "
        f"classes, on the CPU; {round_count} rounds with different seeds. All train the same "
        f"layers for {steps} steps of 32+32, the peers in float32. pytorch-adapt has no SPA."
    )
    yield peers.COMPATIBILITY_NOTES
    peer_programs = peers.create_training_programs(load_task, epoch_count)
    for name, method_class in {"DANN": DANN, "SPA": SPA}.items():
        baselines = {peer: program for peer, program in peer_programs.items() if name in peer}
        program = partial(gda_runner.measure_training, method_class, load_task, steps)
        results = compare_runtimes(baselines | {f"gda {name}": program}, round_count)
        yield format_comparison(results, list(baselines), (steps, "Steps"))
        work = f"{steps} steps of {name} on vectors"
        yield from summarize_speed(results, f"gda {name}", f"skada {name}", work)

    baselines = peers.create_spreading_programs(load_task)
    program = partial(gda_runner.measure_fit, DomainAdapter(device="cpu"), load_task)
    results = compare_runtimes(baselines | {"gda auto": program}, round_count, warmup=True)
    yield format_comparison(results, list(baselines))
    yield from summarize_speed(results, "gda auto", "LabelSpreading rbf", "`auto` on vectors")


def count_host_reads(options: Options) -> Output:
    """Count the operators of one training step that make the host wait for a GPU."""
    load_task = partial(generate_vector_task, 64, 64, 2048, 31)
    for method_class in (SPA, GPDA):
        count = gda_runner.count_host_reads(method_class, load_task)
        yield Figure(f"Reads by the host in a step of {method_class.__name__}", "", str(count))


def compare_input_sizes(options: Options) -> Output:
    """Fit the default method to two numbers of vectors, and to the larger with exact search."""
    small, large, round_count = (200, 2000, 1) if options.quick else (10_000, 100_000, 2)
    scored_count, model = 2 * small, DomainAdapter(device="cpu")
    yield (
        "Generated vectors of 256 dimensions in 65 overlapping classes, on the CPU. A whole `fit`, "
        f"which labels the target; {round_count} rounds."
    )
    loaders = {n: partial(generate_vector_task, n, n, 256, 65) for n in (small, large)}
    programs = {
        f"{row_count:,} per domain": partial(gda_runner.measure_fit, model, loader, scored_count)
        for row_count, loader in loaders.items()
    }
    results = compare_runtimes(programs, round_count)
    yield format_comparison(results)
    if len(seconds := [result.seconds for result in select_measurements(results).values()]) == 2:
        ratio = f"{seconds[1] / seconds[0]:.1f}× the time"
        yield Figure(f"`fit` on {large:,} vectors a domain", f"{small:,} vectors", ratio)
    yield (
        "Exact search makes every target vector a node, and uses no approximate index. Its time "
        f"excludes prediction. All accuracies are of the target's first {scored_count:,} rows."
    )
    exact = partial(gda_runner.measure_exact_propagation, loaders[large], scored_count)
    yield format_comparison(compare_runtimes({f"{large:,}, exact": exact}))


def compare_million_rows(options: Options) -> Output:
    """Label a million vectors: the default method against its source-only baseline."""
    source_count, target_count, steps = (1000, 2000, 20) if options.quick else (10**5, 10**6, None)
    load_task = partial(generate_vector_task, source_count, target_count, 256, 345)
    yield (
        f"{source_count:,} source and {target_count:,} target generated vectors of 256 dimensions "
        "in 345 overlapping classes, on the CPU. One whole `fit` each."
    )
    default_model = DomainAdapter(device="cpu", steps=steps)
    for name, model in {"auto": default_model, "source only": default_model.source_only()}.items():
        program = partial(gda_runner.measure_fit, model, load_task)
        yield format_comparison(compare_runtimes({name: program}))


def compare_graph_adaptation(options: Options) -> Output:
    """Label a citation graph on a CPU: gda's default against a loop of A2GNN's shape."""
    task = data_folder() / "graphs" / "citation.npz", ("dblpv7", "citationv1")
    epoch_count = 1 if options.quick else graph_peer.EPOCH_COUNT
    yield f"DBLPv7→Citationv1 from {task[0]}, one round. The loop trains for {epoch_count} epochs."
    programs = {
        "A2GNN loop": partial(graph_peer.measure_peer, *task, epoch_count),
        "gda auto": partial(graph_peer.measure_default, *task),
    }
    results = compare_runtimes(programs)
    yield format_comparison(results, ["A2GNN loop"])
    yield from summarize_speed(results, "gda auto", "A2GNN loop", "`auto` on DBLPv7→Citationv1")


def compare_edges(options: Options) -> Output:
    """Score the default on each pair of domains, with given, random and no edges."""
    for name, variants in graphs.DATA_SETS.items():
        domains = graphs.load_domains(data_folder() / name)
        yield f"Target accuracy in percent on {name}."
        yield graphs.score_variants(domains, variants, 1 if options.quick else None)


def compare_million_nodes(options: Options) -> Output:
    """Fit between two generated graphs, and between two that are ten times as large."""
    node_count = 1000 if options.quick else 100_000
    yield f"CPU time for {node_count:,} nodes and {graphs.EDGES_PER_NODE} times as many edges."
    yield graphs.measure_scaling([node_count, 10 * node_count])


COMPARISONS: dict[str, Callable[[Options], Output]] = {
    "extraction": images.compare_extraction,
    "precision": images.compare_precision,
    "finetune": images.compare_finetuning,
    "vectors": compare_vector_training,
    "host-reads": count_host_reads,
    "startup": interfaces.compare_startup,
    "interfaces": interfaces.compare_interfaces,
    "limits": interfaces.compare_limits,
    "end-to-end": images.compare_end_to_end,
    "scale": compare_input_sizes,
    "million": compare_million_rows,
    "graphs": compare_graph_adaptation,
    "edges": compare_edges,
    "million-nodes": compare_million_nodes,
}
DEFAULT_COMPARISONS = ["extraction", "precision", "vectors", "host-reads", "startup", "interfaces"]
if torch.cuda.is_available():  # A step takes over 10 s on a CPU.
    DEFAULT_COMPARISONS.append("finetune")
