import pytest

from gda.graph import neighbors


@pytest.fixture(autouse=True, scope="module", params=["matmul", "torch-cluster"])
def search_backend(request):
    """Run every graph test with and without the compiled extra."""
    compiled = request.param == "torch-cluster"
    if compiled and not neighbors.COMPILED:
        pytest.skip("torch-cluster is not installed: run `make compiled`")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbors, "COMPILED", compiled)
        patch.setattr("torch_geometric.typing.WITH_TORCH_SCATTER", compiled)
        yield
