"""The double has no name or argument count that the real bindings lack."""

import enum
import inspect
import json
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.devices import need
from tests.double import driver, tensorrt

# In a process of its own: two flavours of TensorRT cannot share one.
DUMP = """
import importlib, json, sys
api = importlib.import_module(sys.argv[1])
docs = lambda kind: {name: getattr(kind, name, None).__doc__ or "" for name in dir(kind)}
print(json.dumps({name: docs(kind) for name, kind in vars(api).items() if isinstance(kind, type)}))
"""
BUILDING = {"Builder", "IBuilderConfig", "INetworkDefinition", "IOptimizationProfile", "ITimingCache"}
BUILDING |= {"TensorFormat", "OnnxParser", "IProgressMonitor", "BuilderFlag", "NetworkDefinitionCreationFlag"}


def argument_counts(doc, name):
    """The counts that any overload in a pybind11 docstring takes, with `self`."""
    counts = set()
    for signature in re.findall(rf"\b{name}\((self.*)\) ->", doc):
        arguments = re.split(r", (?=\w+: )", signature)
        counts.update(range(sum(" = " not in argument for argument in arguments), len(arguments) + 1))
    return counts


def public_names(kind):
    return list(kind.__members__) if issubclass(kind, enum.Enum) else [n for n in vars(kind) if n[0] != "_"]


@pytest.mark.parametrize("module", ["tensorrt_rtx", "tensorrt_lean"])
def test_tensorrt(module):
    if not find_spec(module):
        need(module)
    real = json.loads(subprocess.check_output([sys.executable, "-c", DUMP, module]))
    absent = set() if module == "tensorrt_rtx" else tensorrt.RTX_ONLY | BUILDING
    checked = 0
    for name, kind in tensorrt.API.items():
        for member in [] if name in absent else set(public_names(kind)) - absent:
            assert member in real[name], f"{name}.{member}"
            if inspect.isfunction(method := getattr(kind, member)):
                count = len(inspect.signature(method).parameters)
                assert count in argument_counts(real[name][member], member), f"{name}.{member}"
                checked += 1
    assert checked > 15


def test_driver():
    real = need("cuda.bindings.driver")
    for kind in driver.ENUMS:
        assert {m.name: m.value for m in kind} == {
            m.name: getattr(getattr(real, kind.__name__), m.name).value for m in kind
        }
    functions = [name for name in vars(driver.FakeDriver) if name.startswith("cu")]
    assert len(functions) > 25
    for name in functions:
        ours, theirs = (
            inspect.signature(getattr(side, name)).parameters for side in (driver.FakeDriver(), real)
        )
        assert len(ours) == len(theirs), name
