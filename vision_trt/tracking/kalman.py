"""SORT's constant-velocity filter for many boxes at once.

A box is its centre x, centre y, aspect ratio and height. The four never mix, so the usual 8x8 filter is four
2x2 filters, whose algebra is written out. A state is (5, N, 4): value, velocity, the value's variance, their
covariance and the velocity's variance. A step is a thirtieth of a second.
"""

import numpy as np

from vision_trt.arrays import Array

# Standard deviations, as in Deep SORT and ByteTrack: in box heights, and fixed for the aspect ratio.
_POSITION_STD, _VELOCITY_STD = 1 / 20, 1 / 160
_ASPECT_STD, _ASPECT_VELOCITY_STD, _ASPECT_MEASURED_STD = 1e-2, 1e-5, 1e-1
_TO_CENTER_SIZE = np.array([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])
_TO_CORNERS = np.linalg.inv(_TO_CENTER_SIZE)
_LEAST_SIDE = 1e-3  # pixels; a box of no height has no aspect ratio


def measure(xyxy: Array) -> Array:
    boxes: Array = xyxy @ _TO_CENTER_SIZE
    np.maximum(boxes[:, 3], _LEAST_SIDE, out=boxes[:, 3])
    boxes[:, 2] /= boxes[:, 3]
    return boxes


def corners(state: Array) -> Array:
    boxes: Array = state[0].copy()
    boxes[:, 2] *= boxes[:, 3]
    return boxes @ _TO_CORNERS


def start(measured: Array) -> Array:
    state = np.zeros((5, *measured.shape))
    state[0] = measured
    state[2] = _variance(measured, 2 * _POSITION_STD, _ASPECT_STD)
    state[4] = _variance(measured, 10 * _VELOCITY_STD, _ASPECT_VELOCITY_STD)
    return state


def predict(state: Array, steps: float) -> Array:
    motion = np.array(
        [
            [1, steps, 0, 0, 0],
            [0, 1, 0, 0, 0],
            [0, 0, 1, 2 * steps, steps**2],
            [0, 0, 0, 1, steps],
            [0, 0, 0, 0, 1],
        ]
    )
    moved: Array = (motion @ state.reshape(5, -1)).reshape(state.shape)
    root = steps**0.5  # variance grows with time
    moved[2] += _variance(state[0], root * _POSITION_STD, root * _ASPECT_STD)
    moved[4] += _variance(state[0], root * _VELOCITY_STD, root * _ASPECT_VELOCITY_STD)
    return moved


def correct(state: Array, measured: Array) -> Array:
    """Changes `state`, and returns it."""
    gain = state[2:4] / (state[2] + _variance(state[0], _POSITION_STD, _ASPECT_MEASURED_STD))
    state[:2] += gain * (measured - state[0])
    state[4] -= gain[1] * state[3]
    state[2:4] *= 1 - gain[0]
    return state


def _variance(boxes: Array, std_in_heights: float, aspect_std: float) -> Array:
    variance: Array = np.square(boxes[:, 3:] * std_in_heights).repeat(4, axis=1)
    variance[:, 2] = aspect_std**2
    return variance
