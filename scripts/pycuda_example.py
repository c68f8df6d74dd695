"""Run a network in PyCUDA's context, on its stream and its arrays, with no copy.

python scripts/pycuda_example.py model.onnx

The model's inputs must have fixed shapes.
"""

import argparse

import numpy as np
import pycuda.autoinit  # noqa: F401  makes the context that the engine then lives in
from pycuda import driver, gpuarray

import vision_trt as vt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    stream = driver.Stream()

    with vt.Engine(parser.parse_args().model, device="cuda") as engine:
        ones = {name: np.ones(spec.shape, spec.dtype) for name, spec in engine.inputs.items()}
        inputs = {name: gpuarray.to_gpu_async(array, stream=stream) for name, array in ones.items()}
        outputs = {name: gpuarray.empty(spec.shape, spec.dtype) for name, spec in engine.outputs.items()}
        engine(inputs, out=outputs, stream=stream)  # waits for the uploads on `stream`
        for name, array in outputs.items():
            print(name, array.shape, array.get().mean())


if __name__ == "__main__":
    main()
