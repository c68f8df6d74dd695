"""Stable ids from frame to frame, for objects and for points."""
