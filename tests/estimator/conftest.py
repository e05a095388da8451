import pytest
from samples import COLORS, write_color_images


@pytest.fixture(scope="session")
def image_root(tmp_path_factory):
    """Read-only class directories: ``source``, a brighter ``target``, and ``no_blue``."""
    root = tmp_path_factory.mktemp("images")
    write_color_images(root / "source", per_class=4)
    write_color_images(root / "target", per_class=3, brightness=15, seed=1)
    write_color_images(
        root / "no_blue", per_class=2, seed=2, classes=dict(list(COLORS.items())[1:])
    )
    return root
