"""Darknet's `.cfg` and `.weights` as an ONNX graph: YOLOv3, YOLOv4 and their tiny forms."""
