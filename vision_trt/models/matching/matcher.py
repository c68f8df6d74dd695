"""What matchers share: calls on one pair or many, and point counts padded to shapes that repeat."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np

from vision_trt.arrays import Array, Shape
from vision_trt.errors import InputError
from vision_trt.models.base import Model, Placement
from vision_trt.models.engines import Engines
from vision_trt.results.features import Features, Matches
from vision_trt.runtime.backend import ShapeRange
from vision_trt.runtime.engine import Engine
from vision_trt.runtime.network import Network

Pair: TypeAlias = tuple[Features, Features]
Placer: TypeAlias = Callable[[Features], Array]  # a graph's coordinates for the keypoints
Chooser: TypeAlias = Callable[[Mapping[str, Array]], Array]  # which rows of one pair's outputs are matches

# Inputs end in their side, 0 or 1. Padding is 0 for a point, and PADDED for a row that holds none.
KEYPOINTS, DESCRIPTORS, PADDING = "keypoints", "descriptors", "padding"
PADDED = -3e4  # added to a logit, it leaves no weight; two of them fit in fp16
# Outputs: each point's best partner in the other image, and the first image's scores for theirs.
FORWARD, BACKWARD, SCORES = "forward", "backward", "scores"

_STEP = 128
_TIERS = (2048, 4096, 8192, 16384)  # points; an engine each
_ENTRIES_IN_A_RUN, _ENTRIES_IN_FLIGHT = 2**24, 2**26  # of score tables; these cap a tier's batch and streams


class Variant(NamedTuple):
    """What tells one matcher's engines apart."""

    tier: int
    width: int  # of a descriptor
    has_keypoints: bool

    def shapes(self, batch: int, counts: Sequence[int]) -> dict[str, Shape]:
        tails = {DESCRIPTORS: (self.width,), PADDING: ()} | ({KEYPOINTS: (2,)} if self.has_keypoints else {})
        return {
            f"{name}{side}": (batch, n, *tail)
            for side, n in enumerate(counts)
            for name, tail in tails.items()
        }


class Matcher(Model):
    max_points = _TIERS[-1]
    pads_alike = False  # whether the graph needs both images at one count

    def __init__(self, placement: Placement) -> None:
        super().__init__(placement)
        self._engines: Engines[Variant] = Engines()

    @overload
    def __call__(self, first: Features, second: Features, **options: Any) -> Matches: ...
    @overload
    def __call__(
        self, first: Iterable[Any], second: Iterable[Features] | None = None, **options: Any
    ) -> list[Matches]: ...
    def __call__(self, first: Any, second: Any = None, **options: Any) -> Matches | list[Matches]:
        """Two `Features` give `Matches`. A list of pairs, or two lists, give a list."""
        is_single = isinstance(first, Features) or not isinstance(first, Iterable)
        try:
            given = (
                [(first, second)]
                if is_single
                else first
                if second is None
                else zip(first, second, strict=True)
            )
            pairs = [_as_pair(pair) for pair in given]
        except (TypeError, ValueError) as error:
            raise InputError(f"Give two Features, a list of pairs or two equal lists ({error}).") from error
        for pair in pairs:
            self._check(pair)
        matches = self._match(pairs, *self._rules(options))
        return matches[0] if is_single else matches

    def close(self) -> None:
        self._engines.close()

    @abstractmethod
    def _rules(self, options: Mapping[str, Any]) -> tuple[Placer | None, Chooser]: ...

    @abstractmethod
    def _network(self, width: int, has_keypoints: bool) -> Network: ...

    def _check(self, pair: Pair) -> None:
        for features in pair:
            if not isinstance(features, Features):
                raise InputError(
                    f"A matcher takes two Features, not {type(features).__name__}; extract first."
                )
            if len(features) > self.max_points:
                raise InputError(
                    f"{type(self).__name__} takes at most {self.max_points} points an image, and one has "
                    f"{len(features)}. Keep the best: features[:{self.max_points}]."
                )
            # One NaN would spoil every match. A dot product finds it fastest.
            if not all(np.isfinite(np.vdot(x, x)) for x in (features.keypoints, features.descriptors)):
                raise InputError(f"{features} holds NaN, infinite or huge values; remove those rows.")
        a, b = (features.descriptors.shape[1] for features in pair)
        if all(pair) and (a != b or not a):
            raise InputError(f"The descriptors are {a} and {b} wide; use one extractor for both images.")

    def _match(self, pairs: list[Pair], place: Placer | None, choose: Chooser) -> list[Matches]:
        results = [Matches(np.empty((0, 2)), np.empty(0))] * len(pairs)

        def work(job: tuple[Variant, tuple[int, ...], list[int]]) -> None:
            variant, counts, members = job
            with self._engines.get(variant, self._open).lease(variant.shapes(len(members), counts)) as run:
                with self.clock("prepare"):
                    for row, position in enumerate(members):
                        _fill(run.inputs, row, pairs[position], place)
                with self.clock("engine"):
                    outputs = run.execute()
                with self.clock("finish"):
                    for row, position in enumerate(members):
                        results[position] = _finish(outputs, row, pairs[position], choose)

        jobs = list(self._jobs(pairs, place is not None))
        if len(jobs) == 1:
            work(jobs[0])
        else:
            with ThreadPoolExecutor(self.streams, thread_name_prefix="vt-matcher") as workers:
                list(workers.map(work, jobs))
        return results

    def _jobs(
        self, pairs: list[Pair], has_keypoints: bool
    ) -> Iterator[tuple[Variant, tuple[int, ...], list[int]]]:
        groups: dict[tuple[int, tuple[int, ...]], list[int]] = {}
        for position, pair in enumerate(pairs):
            if all(pair):
                counts = tuple(_padded(len(features)) for features in pair)
                counts = (max(counts),) * 2 if self.pads_alike else counts
                groups.setdefault((pair[0].descriptors.shape[1], counts), []).append(position)
        for (width, counts), members in groups.items():
            variant = Variant(next(tier for tier in _TIERS if tier >= max(counts)), width, has_keypoints)
            batch = self._batch(variant.tier)
            for start in range(0, len(members), batch):
                yield variant, counts, members[start : start + batch]

    def _batch(self, tier: int) -> int:
        return max(1, min(self.batch, _ENTRIES_IN_A_RUN // tier**2))

    def _open(self, variant: Variant) -> Engine:
        tier, batch = variant.tier, self._batch(variant.tier)
        profiles = []
        for few, many in [(1, 1), (2, batch)][: min(batch, 2)]:
            usual = tier // 2 if tier == _TIERS[0] else tier
            shapes = [variant.shapes(b, (n, n)) for b, n in ((few, _STEP), (many, usual), (many, tier))]
            profiles.append({name: ShapeRange(*(by_name[name] for by_name in shapes)) for name in shapes[0]})
        streams = max(1, min(self.placement.streams, _ENTRIES_IN_FLIGHT // (2 * batch * tier**2)))
        network = self._network(variant.width, variant.has_keypoints)
        return replace(self.placement, streams=streams).open(network, profiles)


def _as_pair(pair: Any) -> Pair:
    if isinstance(pair, Features):  # of two points, it would unpack
        raise TypeError("this is one list of Features")
    first, second = pair
    return first, second


def _padded(count: int) -> int:
    """Counts that are alike get one shape, so that a CUDA graph can be replayed."""
    step = max(_STEP, 1 << (count - 1).bit_length() >> 3)
    return count + -count % step


def _fill(inputs: Mapping[str, Array], row: int, pair: Pair, place: Placer | None) -> None:
    for side, features in enumerate(pair):
        values = {DESCRIPTORS: features.descriptors, PADDING: 0} | (
            {KEYPOINTS: place(features)} if place else {}
        )
        for name, value in values.items():
            table = inputs[f"{name}{side}"][row]
            table[: len(features)], table[len(features) :] = value, PADDED if name == PADDING else 0


def _finish(outputs: Mapping[str, Array], row: int, pair: Pair, choose: Chooser) -> Matches:
    own = {name: array[row, : len(pair[0])] for name, array in outputs.items()}
    own["is_mutual"] = outputs[BACKWARD][row][own[FORWARD]] == np.arange(len(pair[0]))
    rows = np.flatnonzero(choose(own) & (own[FORWARD] < len(pair[1])))
    return Matches(np.column_stack([rows, own[FORWARD][rows]]), own[SCORES][rows])
