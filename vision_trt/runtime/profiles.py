"""Which shapes an engine takes, and how a request is padded or split to fit them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from vision_trt.arrays import Shape
from vision_trt.errors import InputError
from vision_trt.runtime.backend import Profile, ShapeRange, TensorSpec

ProfileLike: TypeAlias = Mapping[str, Sequence[Sequence[int]]]  # input name -> (min, opt, max)
UNBOUNDED = 2**31 - 1
DEFAULT_MAX_BATCH = 8


class Fit(NamedTuple):
    """How to run a request: `rows` of it at a time (None: whole), in buffers of these shapes."""

    profile: int
    shapes: dict[str, Shape]
    rows: int | None


def as_profiles(profiles: ProfileLike | Sequence[ProfileLike] | None) -> list[Profile]:
    listed = [profiles] if isinstance(profiles, Mapping) else profiles or []
    try:
        return [
            {
                name: ShapeRange(*(tuple(map(int, shape)) for shape in shapes))
                for name, shapes in profile.items()
            }
            for profile in listed
        ]
    except (TypeError, ValueError, AttributeError):
        raise InputError(
            f"profiles is {profiles!r}; give {{input: (min_shape, opt_shape, max_shape)}}."
        ) from None


def complete(profile: Profile, inputs: Mapping[str, TensorSpec], bounded: bool) -> Profile:
    """Check a profile against the inputs and add those it leaves out. TensorRT needs `bounded` sizes."""
    if unknown := profile.keys() - inputs.keys():
        raise InputError(f"The profile names {sorted(unknown)}, but the inputs are {list(inputs)}.")
    ranges = {name: profile.get(name) or _default_range(name, spec, bounded) for name, spec in inputs.items()}
    for name, shapes in ranges.items():
        declared = inputs[name].shape
        if any(len(shape) != len(declared) for shape in shapes) or not all(
            0 <= low <= best <= high and (side < 0 or low == high == side)
            for side, low, best, high in zip(declared, *shapes, strict=True)
        ):
            raise InputError(
                f"The profile of {name!r} is {tuple(shapes)}; give min <= opt <= max of {declared}."
            )
    return ranges


def _default_range(name: str, spec: TensorSpec, bounded: bool) -> ShapeRange:
    if bounded and -1 in spec.shape[1:]:
        raise InputError(
            f"Input {name!r} has the free shape {spec.shape}, and TensorRT needs its range: give "
            f"profiles={{{name!r}: (min_shape, opt_shape, max_shape)}}, or --shape on the command line."
        )
    free = (1, 1, DEFAULT_MAX_BATCH) if bounded else (0, 1, UNBOUNDED)
    return ShapeRange(*(tuple(limit if side < 0 else side for side in spec.shape) for limit in free))


def has_batch_axis(inputs: Mapping[str, TensorSpec], outputs: Mapping[str, TensorSpec]) -> bool:
    """The first axis counts as a batch when every input and output agrees on it."""
    firsts = {spec.shape[:1] for spec in (*inputs.values(), *outputs.values())}
    return len(firsts) == 1 and firsts != {()}


def fit(shapes: Mapping[str, Shape], profiles: Sequence[Profile], batched: bool) -> Fit:
    """The first profile that takes `shapes` whole, or else the one that needs least padding or splitting."""
    for index, profile in enumerate(profiles):
        if all(_within(shapes[name], limits) for name, limits in profile.items()):
            return Fit(index, dict(shapes), None)
    counts = {shape[0] if shape else 0 for shape in shapes.values()}
    if batched and len(counts) == 1 and (count := counts.pop()):
        choices = []
        for index, profile in enumerate(profiles):
            low, high = max(r.min[0] for r in profile.values()), min(r.max[0] for r in profile.values())
            batch = min(max(count, low), high)
            resized = {name: (batch, *shape[1:]) for name, shape in shapes.items()}
            if all(_within(resized[name], limits) for name, limits in profile.items()):
                choices.append(((batch < count, abs(batch - count)), Fit(index, resized, min(batch, count))))
        if choices:
            return min(choices, key=lambda choice: choice[0])[1]
    name = next(name for name, limits in profiles[-1].items() if not _within(shapes[name], limits))
    allowed = " or ".join(_describe(profile[name]) for profile in profiles)
    raise InputError(f"Input {name!r} has shape {shapes[name]}; the engine takes {allowed}.")


def _within(shape: Shape, limits: ShapeRange) -> bool:
    return len(shape) == len(limits.min) and all(
        low <= side <= high for low, side, high in zip(limits.min, shape, limits.max, strict=True)
    )


def _describe(limits: ShapeRange) -> str:
    sides = (
        str(low) if low == high else "any" if high == UNBOUNDED else f"{low} to {high}"
        for low, high in zip(limits.min, limits.max, strict=True)
    )
    return f"({', '.join(sides)})"
