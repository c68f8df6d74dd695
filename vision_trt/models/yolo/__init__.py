"""YOLO detectors of every family. `layouts` says how each is read, and `detector` runs them."""
