"""SPA's diagnostic figures for one task: t-SNE, convergence, A-distance and accuracies."""

from pathlib import Path

from gda import analysis
from gda.benchmarks import load_recipe
from gda.cli import options
from gda.cli.failures import run_script
from gda.data import load_task
from gda.runs import score_task


def main(
    recipe: str = "office31",
    source: str = "amazon",
    target: str = "webcam",
    data: options.Data = None,
    backbone: options.Backbone = None,
    steps: options.Steps = None,
    out: options.Out = Path("figures"),
) -> None:
    protocol = load_recipe(recipe)
    task = load_task(protocol.dataset, source, target, root=data)
    y, y_target = task.source.labels, task.target.labels
    out.mkdir(parents=True, exist_ok=True)
    print("method  A-distance  joint error  source  target")
    for method in ("dann", "bsp", "npl", "spa"):
        model = protocol.adapter(method, backbone=backbone, steps=steps, snapshot_every=100)
        model.fit(task.source, X_target=task.target.samples, X_labeled=task.shots)
        accuracy = score_task(model, task).accuracy
        Z, Z_target = model.transform(task.source), model.transform(task.target)
        print(
            f"{method:6}{analysis.a_distance(Z, Z_target):12.2f}"
            f"{analysis.joint_error(Z, y, Z_target, y_target):13.3f}"
            f"{analysis.source_accuracy(model, task.source, y):8.1%}{accuracy:8.1%}"
        )
        analysis.plot_embedding(Z, Z_target, y, y_target).savefig(out / f"{method}_tsne.pdf")
        curves = analysis.plot_convergence(model.history_, y_target, model.classes_)
        curves.savefig(out / f"{method}_convergence.pdf")


if __name__ == "__main__":
    run_script(main)
