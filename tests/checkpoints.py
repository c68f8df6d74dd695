"""Write PyTorch's two file formats without PyTorch."""

import io
import pickle
import sys
import types
import zipfile
from collections import OrderedDict
from unittest import mock

import numpy as np

_KINDS = {"float32": "FloatStorage", "float16": "HalfStorage", "int64": "LongStorage"}


class View:
    """A tensor as its storage, offset, shape and strides."""

    def __init__(self, storage, offset, shape, strides):
        self.storage, self.layout = storage, (offset, shape, strides)


class _Storage:
    def __init__(self, values):
        self.values = values


def save_torch(path, content, zipped=True):
    torch, utils = types.ModuleType("torch"), types.ModuleType("torch._utils")
    for module, name in [(utils, "_rebuild_tensor_v2"), *((torch, kind) for kind in _KINDS.values())]:
        setattr(module, name, type(name, (), {"__module__": module.__name__}))
    storages = {}

    class Pickler(pickle.Pickler):
        def reducer_override(self, x):
            if isinstance(x, np.ndarray):
                x = View(x.ravel(), 0, x.shape, tuple(step // x.itemsize for step in x.copy().strides))
            if isinstance(x, View):
                return utils._rebuild_tensor_v2, (_Storage(x.storage), *x.layout, False, OrderedDict())
            return NotImplemented

        def persistent_id(self, x):
            if not isinstance(x, _Storage):
                return None
            storages[key := str(len(storages))] = x.values
            return "storage", getattr(torch, _KINDS[x.values.dtype.name]), key, "cpu", x.values.size

    main = io.BytesIO()
    with mock.patch.dict(sys.modules, {"torch": torch, "torch._utils": utils}):
        Pickler(main, 2).dump(content)
    if zipped:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model/data.pkl", main.getvalue())
            for key, values in storages.items():
                archive.writestr(f"model/data/{key}", values.tobytes())
    else:
        head = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}))
        tail = b"".join(x.size.to_bytes(8, "little") + x.tobytes() for x in storages.values())
        path.write_bytes(head + main.getvalue() + pickle.dumps(list(storages), 2) + tail)
    return path
