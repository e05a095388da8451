import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import gda

ROOT = Path(__file__).parents[1]


def test_import_failure_reports_its_cause(monkeypatch):
    def fail_import(name):
        raise AttributeError("module 'torch.jit' has no attribute 'script'")

    monkeypatch.setattr(gda, "import_module", fail_import)
    with pytest.raises(ImportError, match="has no attribute 'script'"):
        from gda import DomainAdapter  # noqa: F401


@pytest.mark.slow
def test_import_prints_no_warning():
    command = [sys.executable, "-c", "from gda import DomainAdapter; import gda.methods"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, check=True)
    assert result.stderr == ""


def test_constraints_pin_every_requirement_and_name_no_host():
    text = (ROOT / "constraints.txt").read_text()
    assert "://" not in text
    pins = [Requirement(line) for line in text.splitlines() if not line.startswith("#")]
    versions = {pin.name: next(iter(pin.specifier)).version for pin in pins}
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    for line in setup["options"]["install_requires"].strip().splitlines():
        requirement = Requirement(line)
        assert versions[canonicalize_name(requirement.name)] in requirement.specifier
