from gda.benchmarks import Recipe
from gda.benchmarks.tables import Result, Table, format_markdown_table


def test_markdown_table_pads_columns_and_formats_numbers():
    table = format_markdown_table(["Name", "Gain"], [["a", -0.04], ["longer", None], ["b", 12]])
    assert table.splitlines() == [
        "| Name   | Gain |",
        "| ------ | ---: |",
        "| a      |  0.0 |",
        "| longer |      |",
        "| b      |   12 |",
    ]


def test_latex_table_escapes_names_and_aggregates_seeds(tmp_path):
    results = [
        Result("source_only", "real_world", "art", seed, {"finetune": False}, value, 0, {}, 1, [])
        for seed, value in enumerate([0.7, 0.8, 0.9])
    ]
    Table(Recipe("officehome"), False, results).write_files(tmp_path)
    lines = (tmp_path / "table.tex").read_text(encoding="utf-8").splitlines()
    assert r"Method & real\_world$\rightarrow$art & Mean \\" in lines
    assert r"source\_only & 80.0 $\pm$ 10.0 & 80.0 $\pm$ 10.0 \\" in lines
