"""Models on NVIDIA's Triton Inference Server: the repository, the model inside, the server and a client."""
