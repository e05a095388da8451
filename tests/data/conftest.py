import pytest


@pytest.fixture
def create_files(tmp_path, monkeypatch):
    """Create empty files in a temporary working directory; the readers decode no image."""
    monkeypatch.chdir(tmp_path)

    def create_files(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()

    return create_files
