"""Keypoints and their trails."""

import numpy as np

from vision_trt.arrays import Array
from vision_trt.drawing.strokes import GREEN, PALETTE, draw_dots, draw_lines, line_width
from vision_trt.results.features import Features


def draw_features(image: Array, features: Features) -> None:
    """Green dots; tracked points keep a colour of their own."""
    radius = line_width(image)
    if features.tracker_id is None:
        groups = [(GREEN, np.ones(len(features), bool))]
    else:
        shades = features.tracker_id % len(PALETTE)
        groups = [(color, shades == shade) for shade, color in enumerate(PALETTE)]
    trails = _moving_trails(features)
    for color, rows in groups:
        if trails is not None:
            draw_lines(image, trails[rows], color, max(1, radius // 2))
        draw_dots(image, features.keypoints[rows], color, radius)


def _moving_trails(features: Features) -> Array | None:
    """Trails of equal length: a point waits at its birthplace before birth. NaN if hidden by the dot."""
    trails = features.trails
    if trails is None or not trails.size:
        return None
    unborn = np.isnan(trails[..., :1])
    birthplaces = np.take_along_axis(trails, unborn.argmin(axis=1)[:, None], axis=1)
    filled = np.where(unborn, birthplaces, trails)
    filled[~(np.abs(filled - features.keypoints[:, None]).max(axis=(1, 2)) > 1)] = np.nan
    return filled
