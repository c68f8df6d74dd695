"""Parse ONNX bytes, with errors that say what is wrong with the file."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from vision_trt.errors import ModelError


def parse_model(data: bytes, name: str) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise ModelError(f"{name} is truncated or is not an ONNX file. Download or export it again.")
    # Old exporters list the weights among the inputs.
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in stored]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)
    return model


def embed_weights(data: bytes, path: Path) -> bytes:
    """The model with the weights that it keeps in files beside it."""
    model = parse_model(data, str(path))
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
        return bytes(model.SerializeToString())
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(
            f"{path} keeps its weights in another file, which must lie beside it and be under 2 GB: {error}"
        ) from error


def metadata_of(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def shape_of(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """With -1 for a free size."""
    return tuple(side.dim_value if side.dim_value > 0 else -1 for side in value.type.tensor_type.shape.dim)


def declared_tensors(model: onnx.ModelProto) -> Iterator[tuple[str, str]]:
    """("input" or "output", a line that describes it)."""
    for role, values in (("input", model.graph.input), ("output", model.graph.output)):
        for value in values:
            kind = value.type.tensor_type.elem_type
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind) if kind else "not a tensor"
            yield role, f"{value.name} {dtype} {shape_of(value)}"
