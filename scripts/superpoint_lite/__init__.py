"""The parts of `train_superpoint_lite.py`."""
