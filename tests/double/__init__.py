"""A double of the CUDA driver and of TensorRT, under which the real `runtime` code runs on a CPU.

It is stricter than a GPU. Queued work runs only at a synchronisation, new and freed memory is poisoned,
and a captured graph keeps the addresses and context state that it saw. Its networks run on ONNX Runtime.
"""
