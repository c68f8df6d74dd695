import threading

from vision_trt.errors import SourceError
from vision_trt.media.sources import open_feeds


def read_feed(feed):
    """Its frames, and the text of its errors."""
    items = list(feed.frames(threading.Event()))
    errors = [str(item) for item in items if isinstance(item, SourceError)]
    return [item for item in items if not isinstance(item, SourceError)], errors


def read(source, **options):
    (feed,) = open_feeds(source, **options)
    return read_feed(feed)


def read_sound(source, **options):
    """The frames of a source that must give no error."""
    frames, errors = read(source, **options)
    assert errors == []
    return frames
