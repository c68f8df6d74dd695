"""The decisions that need no cluster."""

from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vision_trt as vt
from vision_trt.cluster.connection import Staffing
from vision_trt.cluster.jobs import Board
from vision_trt.cluster.worker import Worker


def play(sizes, whole, crashes, workers=2):
    """Run a board to its end. Returns the jobs that were written, the messages and the feeds that ended."""
    sources = [[f"{feed}/{item}" for item in range(size)] for feed, size in enumerate(sizes)]
    written, skipped, ended = [], [], []
    board = Board(sources, whole, workers, lambda error: skipped.append(str(error)), ended.append)
    while not board.is_empty:
        job = board.waiting.popleft()
        assert job.feed not in ended
        if crashes(job):
            board.crashed(job)
        else:
            written += [] if job.is_trial else [job]
            board.done(job)
    return written, skipped, ended


@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=4),
    st.sets(st.integers(0, 3)),
    st.sets(st.tuples(st.integers(0, 3), st.integers(0, 11))),
)
def test_every_input_is_written_once_unless_it_crashes_workers(sizes, whole, bad):
    written, skipped, ended = play(sizes, whole, lambda job: any((job.feed, i) in bad for i in job.items))
    inputs = {(feed, item) for feed, size in enumerate(sizes) for item in range(size)}
    assert sorted((job.feed, item) for job in written for item in job.items) == sorted(inputs - bad)
    assert sorted(text.split(":")[0] for text in skipped) == sorted(
        f"Skipped {f}/{i}" for f, i in inputs & bad
    )
    assert sorted(ended) == list(range(len(sizes)))
    assert all(count == 1 for feed, count in Counter(job.feed for job in written).items() if feed in whole)
    assert all(list(job.items) == sorted(job.items) for job in written)


def test_a_folder_that_crashes_only_when_whole_is_given_up():
    written, skipped, ended = play([5], {0}, lambda job: not job.is_trial)
    assert (written, ended) == ([], [0])
    assert [text.split(".")[0] for text in skipped] == ["Skipped 0/0 and 4 more images: 4 workers died on it"]


@pytest.mark.parametrize(("size", "lengths"), [(3, [1] * 3), (80, [10] * 8), (2560, [256] * 10)])
def test_a_folder_is_cut_so_that_every_worker_gets_several_chunks(size, lengths):
    assert [len(job.items) for job in play([size], set(), lambda job: False)[0]] == lengths


@pytest.mark.parametrize(
    ("nodes", "device", "expected"),
    [
        ([{"CPU": 8}, {"CPU": 5}, {}], "auto", (6, 2, 0)),
        ([{"CPU": 4}, {"CPU": 16, "GPU": 2}, {"CPU": 12, "GPU": 4}], "auto", (6, 3, 1)),
        ([{"CPU": 4, "GPU": 1}], "cpu", (2, 2, 0)),
    ],
)
def test_workers_fill_the_cluster(nodes, device, expected):
    assert Staffing.choose(nodes, device) == Staffing(*expected)


@pytest.mark.parametrize(("nodes", "device"), [([{"CPU": 2}], "cuda:0"), ([{}], "auto")])
def test_a_cluster_without_the_device_is_refused(nodes, device):
    with pytest.raises(vt.DeviceError, match="Ray cluster"):
        Staffing.choose(nodes, device)


def test_a_node_that_does_not_share_the_storage_is_named(tmp_path):
    worker = Worker.__new__(Worker)  # its constructor takes the process over
    with pytest.raises(vt.InputError, match=r"does not see .*out/\.probe.*every node mounts"):
        worker.load(tmp_path, [Path("out/.probe")], b"")
