import pytest

from tests.cluster.kernels import Cluster
from tests.support.postgresql import database_url, postgresql  # noqa: F401


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
async def cluster(nursery, tmp_path, database_url):  # noqa: F811
    return Cluster(nursery, tmp_path, database_url)
