import pytest
from beamtime_folders import make_beamtime


@pytest.fixture(scope="session")
def beamtime(tmp_path_factory):
    """A folder with `raw` and `results`. Tests leave it as it is."""
    root = tmp_path_factory.mktemp("beamtime")
    (root / "raw").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root / "raw")
        make_beamtime(root)
    return root
