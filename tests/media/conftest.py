import pytest

from tests.media.servers import Camera


@pytest.fixture
def serve(monkeypatch):
    """Starts a camera on loopback: `serve("http")` or `serve("rtsp")`."""
    monkeypatch.delenv("http_proxy", raising=False)
    cameras = []

    def start(scheme, tls=None):
        cameras.append(Camera(scheme))
        cameras[-1].tls = tls
        return cameras[-1].start()

    yield start
    for camera in cameras:
        camera.stop()
