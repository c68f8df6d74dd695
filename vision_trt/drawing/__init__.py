"""Pictures of results."""

from vision_trt.drawing.overlay import draw, draw_matches

__all__ = ["draw", "draw_matches"]
