import io
import statistics
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from trees import make_tree

from gda import DomainAdapter
from gda.benchmarks import list_recipes, load_recipe
from gda.errors import InputError


@pytest.mark.parametrize("name", list_recipes())
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gda.errors.FinetuningWarning")  # a few steps on noise
def test_every_recipe_runs(name, run_gda, backbone_flags, read_rows, tmp_path):
    recipe = load_recipe(name)
    task = ":".join(recipe.get_task_pairs()[0])
    methods = ["auto", "spa_mixmatch" if name == "visda" else "spa"]
    exit_code, output = run_gda(
        *("benchmark", name, "--data", make_tree(recipe.dataset, tmp_path / "data")),
        *("--tasks", task, "--seeds=1", "--steps=2", "--batch-size=4", "--finetune"),
        *(f"--method={method}" for method in methods),
        *([] if name == "digits" else backbone_flags),
    )
    assert exit_code == 0, output
    assert [row["method"] for row in read_rows("table/results.csv")] == methods
    assert ("drawn with seed 0" in output) == bool(recipe.shots)
    for table in recipe.published.values():
        assert {len(figures) for figures in table.values()} <= {
            len(recipe.get_task_pairs()),
            len(recipe.get_task_pairs()) + 1,
        }


@pytest.fixture
def benchmark_office31(run_gda, backbone_flags, tmp_path):
    data = make_tree("office31", tmp_path / "data", per_class=2)
    return lambda *flags: run_gda(
        "benchmark", "office31", "--data", data, "--steps=3", *backbone_flags, *flags
    )


@pytest.mark.slow
def test_sweep_writes_tables_with_published_figures(benchmark_office31, read_rows):
    benchmark_office31(
        "--method=spa", "--tasks=amazon:webcam,d:a", "--seeds=2", "--set=k=3,5", "--frozen"
    )
    results, table = read_rows("table/results.csv"), read_rows("table/table.csv")
    assert list(results[0])[:6] == ["method", "source", "target", "seed", "k", "accuracy"]
    assert len(results) == 2 * 2 * 2
    assert [row["Method"] for row in table] == ["spa k=3", "spa k=5", "spa (paper)"]
    cell = [100 * float(r["accuracy"]) for r in results if (r["k"], r["source"]) == ("5", "dslr")]
    assert table[1]["dslr→amazon"] == f"{statistics.mean(cell):.1f} ± {statistics.stdev(cell):.1f}"
    assert list(table[2].values())[1:] == ["97.2", "78.0", "87.6"]
    assert r"amazon$\rightarrow$webcam" in Path("table/table.tex").read_text()
    assert "| spa (paper)" in Path("table/table.md").read_text()


@pytest.mark.slow
def test_table_escapes_characters_that_stdout_cannot_encode(benchmark_office31):
    output = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    with redirect_stdout(output):
        assert (
            benchmark_office31(
                "--method=source_only", "--tasks=amazon:webcam", "--seeds=1"
            ).exit_code
            == 0
        )
    assert rb"amazon\u2192webcam" in output.buffer.getvalue()


@pytest.mark.slow
def test_cached_result_is_reused_only_for_equal_settings_and_data(
    benchmark_office31, read_rows, monkeypatch
):
    fitted_seeds, original_fit = [], DomainAdapter.fit

    def fit(self, *arguments, **keywords):
        fitted_seeds.append(self.random_state)
        return original_fit(self, *arguments, **keywords)

    monkeypatch.setattr(DomainAdapter, "fit", fit)
    common = ("--method=source_only", "--tasks=amazon:webcam")
    benchmark_office31(*common, "--seeds=1")
    benchmark_office31(*common, "--seeds=2")
    assert fitted_seeds == [0, 1]
    assert len(read_rows("table/results.csv")) == 2
    benchmark_office31(*common, "--seeds=1", "--partial")
    benchmark_office31(*common, "--seeds=1", "--steps=4")
    assert len(fitted_seeds) == 4
    next(Path("data").glob("**/webcam/**/*.jpg")).unlink()
    benchmark_office31(*common, "--seeds=1")
    assert len(fitted_seeds) == 5
    for path in Path("table/.gda/results").iterdir():
        path.write_bytes(b"")
    benchmark_office31(*common, "--seeds=1")
    assert len(fitted_seeds) == 6


@pytest.mark.parametrize(
    ("line", "message"),
    [('metric = "acc"', "metric must be one of"), ('shots = "3"', "shots must be an integer")],
)
def test_invalid_recipe_is_refused_on_load(line, message, tmp_path):
    (tmp_path / "custom.toml").write_text(f'dataset = "office31"\n{line}\n')
    with pytest.raises(InputError, match=message):
        load_recipe(tmp_path / "custom.toml")


def test_method_name_is_case_insensitive():
    recipe = load_recipe("office31")
    assert recipe.adapter("SPA").get_params() == recipe.adapter("spa").get_params()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method=dann", "--method=spaa"], "no method 'spaa'"),
        (["--method=spa", "--method=dann", "--set=k=3"], "DANN has no option 'k'"),
        (["--tasks=amazon"], "source:target"),
        (["--tasks=amazon:moon"], "no domain 'moon'"),
    ],
)
def test_invalid_arguments_fail_before_any_run(benchmark_office31, arguments, message):
    exit_code, output = benchmark_office31(*arguments)
    assert (exit_code, output.count("\n")) == (1, 0)
    assert message in output
