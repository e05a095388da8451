import builtins
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gda.cli.startup import DeferredName, defer_imports

ROOT = Path(__file__).parents[2]
SLOW_MODULES = {
    *("accelerate", "matplotlib", "scipy.stats", "sklearn.metrics", "sympy"),
    *("timm", "torch._dynamo", "torch_geometric", "torchvision"),
}
LIST_MODULES = """
import atexit, pathlib, sys
from gda.cli import main
atexit.register(lambda: pathlib.Path("modules.txt").write_text(" ".join(sys.modules)))
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(("method", "expected"), [("auto", False), ("spa", False), ("gpda", True)])
def test_predict_imports_slow_modules_only_if_the_model_uses_them(
    run_gda, adapt_vectors, method, expected
):
    assert adapt_vectors(f"--method={method}").exit_code == 0
    command = [sys.executable, "-c", LIST_MODULES, "predict", "run", "target.npz"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    loaded = SLOW_MODULES.intersection(Path("modules.txt").read_text().split())
    assert bool(loaded) == expected, loaded
    assert run_gda("predict", "run", "target.npz", "--out=eager.csv").exit_code == 0
    assert Path("predictions.csv").read_text() == Path("eager.csv").read_text()


CUSTOM_METHOD = """
from gda.methods import GPDA


class CustomMethod(GPDA):
    def predict(self, features):
        return super(GPDA, self).predict(features)
"""


@pytest.mark.slow
def test_custom_method_receives_classes_instead_of_proxies(adapt_vectors, monkeypatch):
    Path("gpda_subclass.py").write_text(CUSTOM_METHOD)
    monkeypatch.syspath_prepend(Path.cwd())
    flag = "--method=gpda_subclass:CustomMethod"
    assert adapt_vectors(flag).exit_code == 0
    command = [sys.executable, "-m", "gda", "predict", "run", "target.npz", flag]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert Path("predictions.csv").read_text() == Path("run/predictions.csv").read_text()


def test_deferred_name_reports_the_error_of_its_import(tmp_path, monkeypatch):
    (tmp_path / "incompatible.py").write_text("import os\nos.missing_function\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(AttributeError, match="missing_function"):
        DeferredName("incompatible", "Layer")()


def test_deferred_name_imports_its_module_on_first_use(tmp_path, monkeypatch):
    (tmp_path / "shapes.py").write_text("class Square:\n    side_count = 4\n")
    monkeypatch.syspath_prepend(tmp_path)
    Square = DeferredName("shapes", "Square")
    assert not isinstance(1, Square)
    assert isinstance(1, Square | int)
    assert "shapes" not in sys.modules

    class Tile(Square):
        pass

    assert Square.side_count == 4
    assert isinstance(Tile(), Square)
    assert type(Square()) is sys.modules.pop("shapes").Square


def test_import_function_is_restored_after_an_error():
    original_import = builtins.__import__
    with pytest.raises(ZeroDivisionError), defer_imports():
        _ = 1 / 0
    assert builtins.__import__ is original_import
