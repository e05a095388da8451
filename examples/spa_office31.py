"""SPA on closed-set Office-31: both domains have all 31 classes.

Paper: SPA: A Graph Spectral Alignment Perspective for Domain Adaptation.
"""

from pathlib import Path

from gda.benchmarks import load_recipe
from gda.cli import options
from gda.cli.failures import run_script
from gda.data import load_task
from gda.runs import open_run, print_summary


def main(
    source: str = "amazon",
    target: str = "webcam",
    data: options.Data = None,
    method: options.Method = "spa",
    backbone: options.Backbone = None,
    finetune: options.Finetune = None,
    steps: options.Steps = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    out: options.Out = Path("run"),
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
) -> None:
    task = load_task("office31", source, target, root=data)

    # A DomainAdapter with the benchmark's hyperparameters. A flag left at None keeps the recipe's.
    # SPA builds a kNN graph on each domain's batch and aligns the two Laplacian spectra. To change
    # the graphs, add k=5, similarity="cosine", or graph= with any function from Data to Data.
    model = load_recipe("office31").adapter(
        method,
        backbone=backbone,
        finetune=finetune,
        steps=steps,
        random_state=seed,
        device=device,
        verbose=True,
    )

    # The run directory receives checkpoints, then the predictions, the model and the report.
    with open_run(model, task, out, resume=resume, overwrite=overwrite) as run:
        if not run.is_finished:
            model.fit(task.source, X_target=task.target.samples)  # no target labels
            run.write_results()
    print_summary(run.metrics, out)


if __name__ == "__main__":
    run_script(main)
