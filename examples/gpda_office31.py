"""GPDA on partial Office-31: the source has 31 classes, and the target only 10 of them.

Paper: Partial Domain Adaptation Using Graph Convolutional Networks.
"""

from pathlib import Path

from gda.benchmarks import load_recipe
from gda.cli import options
from gda.cli.failures import run_script
from gda.data import load_task
from gda.graph import label_graph
from gda.runs import open_run, print_summary
from torch_geometric.nn import GCNConv


def main(
    source: str = "amazon",
    target: str = "webcam",
    data: options.Data = None,
    conv: options.Conv = None,
    method: options.Method = "gpda",
    backbone: options.Backbone = None,
    finetune: options.Finetune = None,
    steps: options.Steps = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    out: options.Out = Path("run"),
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
) -> None:
    task = load_task("office31", source, target, root=data, partial=True)

    # A DomainAdapter with the benchmark's hyperparameters. A flag left at None keeps the recipe's.
    model = load_recipe("office31").adapter(
        method,
        partial=True,
        conv=conv,
        backbone=backbone,
        finetune=finetune,
        steps=steps,
        random_state=seed,
        device=device,
        verbose=True,
    )
    if method == "gpda":
        model.set_params(
            # One graph over each batch of both domains, with adjacency Y Yᵀ + I. The rows of Y are
            # one-hot source labels and predicted target probabilities. Any Data -> Data works.
            graph=label_graph,
            # The layer that runs on that graph. Swap in any PyG layer: GATv2Conv, SAGEConv, ...
            conv=conv or GCNConv,
        )

    # The run directory receives checkpoints, then the predictions, the model and the report.
    with open_run(model, task, out, resume=resume, overwrite=overwrite) as run:
        if not run.is_finished:
            model.fit(task.source, X_target=task.target.samples)  # no target labels
            run.write_results()
    print_summary(run.metrics, out)


if __name__ == "__main__":
    run_script(main)
