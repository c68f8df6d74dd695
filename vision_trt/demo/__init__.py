"""The first run: point tracks with the bundled weights, and no network."""
