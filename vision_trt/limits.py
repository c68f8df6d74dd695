"""The stated limits, and the check that refuses a value outside its range."""

from numbers import Integral, Real

from vision_trt.errors import InputError

MAX_PIXELS = 2**28  # of one image or frame; above a 200-megapixel photograph
MAX_KEYPOINTS = 16384  # of one image
MAX_LIVE_SOURCES = 256  # of one run
MAX_FILES_AT_ONCE = 16  # that one run decodes; the others wait
MAX_CANVAS_SIDE = 8192  # of a detector's input
MAX_DETECTIONS = 30000  # of one image
MAX_BATCH = 256
MAX_STREAMS = 64


def check_range(name: str, value: float, low: float, high: float) -> float:
    """Return `value` if it is a number from `low` to `high`; NaN is refused."""
    if not isinstance(value, Real) or not low <= value <= high:
        raise InputError(f"{name} is {value!r}; give a number from {low} to {high}.")
    return float(value)


def check_count(name: str, value: object, low: int, high: int) -> int:
    """Return `value` if it is a whole number from `low` to `high`."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} is {value!r}; give a whole number from {low} to {high}.")
    return int(value)
