"""Cuts a video's packets into runs that a decoder can take from a clean start."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from vision_trt.media.timeline import Coded
from vision_trt.media.units import Framing

# One packet; or an entry point and, in an open group of pictures, the frames that follow it in the file but
# are shown before it, and so lean on the group before. An empty bundle tells a decoder to start afresh.
Bundle: TypeAlias = list[Coded]

_MOST_HELD_BYTES = 2**26


class EntryPoints:
    """Tells the packets from which decoding gives the same frames as decoding from the start."""

    def __init__(self, codec_name: str, extradata: bytes | None) -> None:
        self._is_h264 = codec_name == "h264"
        self._framing = Framing(codec_name, extradata)
        self._parameters: Any = None

    def __call__(self, packet: Any) -> bool:
        if not packet.is_keyframe:
            return False
        # Joined MP4s announce new parameters once. Every later entry point needs them.
        if packet.has_sidedata("new_extradata"):
            self._parameters = packet.get_sidedata("new_extradata")
        elif self._parameters:
            packet.set_sidedata(self._parameters)
        return not self._is_h264 or self._is_intra(bytes(packet))

    def _is_intra(self, data: bytes) -> bool:
        """Under intra refresh, H.264's "keyframes" are predicted frames that only begin a recovery."""
        for unit in self._framing.units(data):
            if len(unit) > 1 and unit[0] & 31 in (1, 5):
                return (
                    unit[0] & 31 == 5 or unit[1] >> 4 == 0b1011 or unit[1] == 0b10001000
                )  # slice type 2 or 7
        return False


def bundled(packets: Iterable[Coded], is_entry: EntryPoints) -> Iterator[Bundle]:
    bundle: Bundle = []
    for coded in packets:
        coded.is_entry = is_entry(coded.packet)
        if bundle and bundle[0].is_entry and not coded.is_entry and 0 <= coded.index < bundle[0].index:
            bundle.append(coded)
            continue
        if bundle:
            yield bundle
        bundle = [coded]
    if bundle:
        yield bundle


def needed(bundles: Iterable[Bundle]) -> Iterator[Bundle]:
    """The wanted packets and those that they lean on, with an empty bundle wherever others are left out."""
    held: list[Bundle] = []
    held_bytes, broken = 0, False
    for bundle in bundles:
        if held and bundle[0].is_entry and not any(coded.wanted for coded in bundle[1:]):
            held, held_bytes, broken = [], 0, True
        held.append(bundle)
        held_bytes += bundle[0].packet.size
        if held_bytes > _MOST_HELD_BYTES or any(coded.wanted for coded in bundle):
            if broken:
                yield []
            yield from held
            held, held_bytes, broken = [], 0, False
