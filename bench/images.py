"""The comparisons that run a backbone on image files."""

from dataclasses import replace
from functools import partial

import torch

from bench import gda_runner, peers, reference_loop
from bench.measurement import Program, Results, Round, compare_runtimes, select_measurements
from bench.options import Options
from bench.summary import Figure, Output, summarize_speed
from bench.tables import format_comparison
from bench.workloads import ImageTask, link_images, link_office31, load_vector_task
from gda.data import data_folder, read_domain
from gda.methods import GPDA, SPA
from gda.nn import create_encoder

REFERENCE, BACKBONE_ONLY = "plain loop", "backbone only"
QUICK_IMAGE_SIZE = 56


def compare_finetuning(options: Options) -> Output:
    """Fine-tune ResNet-50: SPA and GPDA against the plain loop and the backbone alone."""
    has_gpu = torch.cuda.is_available()
    if options.quick:
        task, round_, round_count = link_office31(options.directory, 93, 93, 32), Round(1, 1, 8), 1
    elif has_gpu:
        task, round_count = link_office31(options.directory), 2
        round_ = Round(warmup_steps=10, timed_steps=100, is_scored=True)
    else:
        task, round_, round_count = link_office31(options.directory, 128, 93), Round(1, 2), 2
    trial = replace(round_, timed_steps=max(1, round_.timed_steps // 5), is_scored=False)
    reference = partial(reference_loop.measure_finetuning, task)
    worker_count = reference_loop.tune_worker_count(partial(reference, trial))
    programs: dict[str, Program] = {REFERENCE: partial(reference, round_, worker_count)}
    methods = {BACKBONE_ONLY: gda_runner.BackboneOnly, "SPA": SPA, "GPDA": GPDA}
    suffixes = ("", ", compiled") if has_gpu else ("",)
    for suffix in suffixes:
        for name, method_class in methods.items():
            programs[name + suffix] = partial(
                gda_runner.measure_finetuning, method_class, task, round_, bool(suffix) or None
            )
    yield (
        f"{task.backbone} on Office-31 A→W, {round_.batch_size}+{round_.batch_size} images of "
        f"{task.image_size} pixels. {round_count} rounds of {round_.timed_steps} steps, each after "
        f"{round_.warmup_steps} of warm-up, which exclude GPDA's periodic pass over the target. "
        f"The plain loop is float32 DANN with its fastest worker count, {worker_count}. Start-up "
        "includes loading, warm-up and compilation. gda decodes each image once."
    )
    # One process compiles the backbone once for all of gda's programs.
    results = compare_runtimes(programs, round_count, shared=list(programs)[1:] if has_gpu else ())
    baselines = [REFERENCE, *(BACKBONE_ONLY + suffix for suffix in suffixes)]
    yield format_comparison(results, baselines, (round_.timed_steps, "Steps"))
    for suffix in suffixes:
        for name in ("SPA", "GPDA"):
            work = f"A fine-tuning step of {name}{suffix}"
            for baseline in (REFERENCE, BACKBONE_ONLY + suffix):
                yield from summarize_speed(results, name + suffix, baseline, work)


def compare_extraction(options: Options) -> Output:
    """Extract features from JPEG files: gda against ``ImageFolder`` and ``DataLoader``."""
    image_count = 32 if options.quick else 2816 if torch.cuda.is_available() else 128
    round_count = 1 if options.quick else 2
    task = _link_task(options, "timed", image_count, 1)
    trial = task if torch.cuda.is_available() else _link_task(options, "trial", image_count // 3, 1)
    worker_count = reference_loop.tune_worker_count(
        partial(reference_loop.measure_extraction, trial)
    )
    yield (
        f"{task.backbone} on {image_count:,} of Office-31's amazon images, at {task.image_size} "
        f"pixels; {round_count} rounds after one of warm-up. gda fills an empty cache in each. "
        f"The plain loop has batches of 32 and its fastest worker count, {worker_count}."
    )
    programs = {
        REFERENCE: partial(reference_loop.measure_extraction, task, worker_count),
        "gda": partial(gda_runner.measure_extraction, task),
    }
    results = compare_runtimes(programs, round_count, warmup=True)
    yield format_comparison(results, [REFERENCE], (image_count, "Images"))
    yield from summarize_speed(results, "gda", REFERENCE, "Image files to features")


def compare_precision(options: Options) -> Output:
    """Fit the default method to features of the default precision, and to float32 features."""
    pacs = [read_domain(data_folder() / "pacs" / name) for name in ("photo", "sketch")]
    source_count, target_count = (62, 62) if options.quick else (465, 0)
    office31 = _link_task(options, "office31", source_count, target_count)
    photos, sketches = (
        link_images(domain, options.directory / name, count)
        for domain, name, count in zip(pacs, "st", (source_count // 3, target_count), strict=True)
    )
    tasks = {
        "Office-31 A→W": office31,
        "PACS photo→sketch": ImageTask(photos, sketches, options.backbone, office31.image_size),
    }
    yield (
        f"The default method on {options.backbone} with an empty cache, from {source_count} images "
        f"of Office-31 and {source_count // 3} of PACS to a whole target domain."
    )
    for name, task in tasks.items():
        fit = partial(gda_runner.measure_end_to_end, task)
        results = compare_runtimes({"gda in float32": partial(fit, "float32"), "gda": fit})
        yield format_comparison(results)
        if len(accuracies := [x.accuracy or 0 for x in select_measurements(results).values()]) == 2:
            expected, actual = accuracies
            change, accuracy = f"{actual - expected:+.1f} points", "{:.1f} against {:.1f}"
            yield Figure(name, "gda in float32", change, accuracy.format(actual, expected))


def compare_end_to_end(options: Options) -> Output:
    """Go from Office-31 A→W's files to predictions on a CPU: gda against its peers."""
    sizes = (124, 93, 32) if options.quick else (0, 0, 224)
    task = replace(link_office31(options.directory, *sizes), device="cpu")
    trial = replace(link_office31(options.directory / "trial", 96, 1, sizes[2]), device="cpu")
    # 17 epochs equal the 1,500 steps of gda's trained methods.
    epoch_count, image_size = (2, QUICK_IMAGE_SIZE) if options.quick else (17, options.image_size)
    create_encoder(options.backbone)  # Downloads the weights outside the measurement.
    worker_count = reference_loop.tune_worker_count(
        partial(reference_loop.measure_extraction, trial)
    )
    yield (
        "One run each on the CPU, from loading the backbone to the last label, with an empty "
        f"cache. The peers train {epoch_count} epochs on {task.backbone} features from the "
        f"plain loop ({worker_count} workers), whose time and memory are included in theirs. "
        f"gda runs {options.backbone} at {image_size} pixels."
    )
    features_path, extraction_name = options.directory / "features.npz", "plain extraction"
    export = partial(reference_loop.export_features, task, worker_count, features_path)
    gda_task = replace(task, backbone=options.backbone, image_size=image_size)
    results = compare_runtimes({extraction_name: export})
    results |= compare_runtimes({"gda auto": partial(gda_runner.measure_end_to_end, gda_task)})
    peer_results: Results = {}
    if extraction := select_measurements(results).get(extraction_name):
        load_task = partial(load_vector_task, features_path)
        programs = peers.create_training_programs(load_task, epoch_count)
        peer_results = compare_runtimes(programs | peers.create_spreading_programs(load_task))
        for name, result in select_measurements(peer_results).items():
            seconds = result.seconds + extraction.seconds
            memory = max(result.memory, extraction.memory)
            peer_results[name] = replace(result, seconds=seconds, memory=memory)
    measurements = select_measurements(peer_results)
    most_accurate = sorted(measurements, key=lambda name: measurements[name].accuracy or 0)[-1:]
    yield format_comparison(results | peer_results, [*most_accurate, extraction_name])
    yield peers.COMPATIBILITY_NOTES
    for name in most_accurate:
        work = "Office-31 A→W, from files to labels"
        yield from summarize_speed(results | peer_results, "gda auto", name, work)


def _link_task(options: Options, name: str, source_count: int, target_count: int) -> ImageTask:
    size = QUICK_IMAGE_SIZE if options.quick else options.image_size
    task = link_office31(options.directory / name, source_count, target_count, size)
    return replace(task, backbone=options.backbone)
