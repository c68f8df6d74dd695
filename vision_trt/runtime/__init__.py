"""Running networks by tensor name, on TensorRT or ONNX Runtime. Knows nothing of vision."""
