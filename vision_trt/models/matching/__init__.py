"""Matchers: which points of two images are the same."""
