"""TensorRT and the CUDA driver."""
