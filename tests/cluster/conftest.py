"""A real Ray cluster of two nodes, which reaches nothing but loopback."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.devices import need
from tests.ports import closed_port

ROOT = str(Path(__file__).parents[2])
# A lost node is noticed in about a second, but one that is only slow on a loaded machine is waited for.
QUICK = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 300,
    "health_check_failure_threshold": 3,
}


class Nodes:
    def __init__(self, cluster):
        self.cluster = cluster
        self.add(include_dashboard=False, _system_config=QUICK)
        self.second = self.add()
        self.address = cluster.address

    def add(self, **options):
        return self.cluster.add_node(num_cpus=1, node_ip_address="127.0.0.1", **options)

    def kill_second(self):
        self.cluster.remove_node(self.second, allow_graceful=False)


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    """Without all of these, Ray asks outside addresses for its own and for the cloud's name."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch, closed_port() as port, TemporaryDirectory() as short:
        patch.setenv("RAY_TMPDIR", short)  # pytest's own is too long for a socket's path
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        patch.setenv("PYTHONPATH", ROOT)
        need("ray")
        # It is read on import, so it would be too late if another test had imported Ray.
        assert not need("ray._private.ray_constants").ENABLE_RAY_CLUSTER
        yield


@pytest.fixture(scope="module")
def nodes(sealed):
    cluster = need("ray.cluster_utils").Cluster()
    try:
        yield Nodes(cluster)
    finally:
        cluster.shutdown()
