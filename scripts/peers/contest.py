"""One row of the comparison: check that the answers agree, then time all in turns."""

import statistics
import sys
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peers.material import Material
from vision_trt.bench.timers import call_seconds, item_rate

OURS = "vision_trt"
HEADING = "| Work | vision_trt | Fastest peer | Speed-up | Ceiling | Share of it |\n|---|---|---|---|---|---|"
_AGREEMENT = 0.9  # of detections, points or matches; fp16 moves a few across a threshold


@dataclass(frozen=True, eq=False)
class Setup:
    material: Material
    device: str
    seconds: float
    rounds: int
    detector: Path | None
    checkpoint: Path | None
    segmenter: Path | None
    superpoint: Path | None
    lightglue: Path | None
    features: Path | None


@dataclass(frozen=True)
class Entrant:
    answer: Callable[[], Any]
    rate: Callable[[float], float]  # items a second, measured for so many seconds


@dataclass(frozen=True)
class Contest:
    """Entrants are made late, so that a peer that cannot run here is reported and costs no other."""

    title: str
    entrants: dict[str, Callable[[], Entrant]]
    agreement: Callable[[Any, Any], float]  # the share of two answers that is the same
    ceilings: dict[str, Callable[[float], float]] = field(default_factory=dict)  # the slowest counts
    is_latency: bool = False


def repeated(call: Callable[[], Any], answer: Callable[[Any], Any] = lambda result: result) -> Entrant:
    return Entrant(lambda: answer(call()), lambda seconds: 1 / statistics.median(call_seconds(call, seconds)))


def streamed(items: Callable[[], Generator[Any, None, None]], answer: Callable[[], Any]) -> Entrant:
    return Entrant(answer, lambda seconds: item_rate(items(), 2 * seconds))


def hold(contest: Contest, setup: Setup) -> str:
    """The table's row. Every entrant's figure goes to standard error."""
    ours = contest.entrants[OURS]()
    expected, timers = ours.answer(), {OURS: ours.rate}
    for name, make in contest.entrants.items():
        try:
            entrant = ours if name == OURS else make()
            agreement = contest.agreement(expected, entrant.answer())
        except Exception as error:
            _note(contest, name, f"cannot run here: {error!r}")
            continue
        if agreement >= _AGREEMENT:
            timers[name] = entrant.rate
        _note(contest, name, f"agrees on {agreement:.1%}{'' if name in timers else ', so it is not timed'}")
    rounds = [
        {name: timer(setup.seconds) for name, timer in (timers | contest.ceilings).items()}
        for _ in range(setup.rounds)
    ]
    rates = {name: max(rates[name] for rates in rounds) for name in rounds[0]}
    shown = {
        name: f"{1e3 / rate:.4g} ms" if contest.is_latency else f"{rate:.4g}/s"
        for name, rate in rates.items()
    }
    for name, text in shown.items():
        _note(contest, name, text)
    cells = [contest.title, shown[OURS]]
    peer = max(timers.keys() - {OURS}, key=rates.__getitem__, default=None)
    cells += [f"{shown[peer]}, {peer}", f"{rates[OURS] / rates[peer]:.2f}x"] if peer else ["", ""]
    ceiling = min(contest.ceilings, key=rates.__getitem__, default=None)
    cells += [f"{shown[ceiling]}, {ceiling}", f"{rates[OURS] / rates[ceiling]:.0%}"] if ceiling else ["", ""]
    return f"| {' | '.join(cells)} |"


def _note(contest: Contest, name: str, text: str) -> None:
    print(f"  {contest.title}: {name}: {text}", file=sys.stderr, flush=True)
