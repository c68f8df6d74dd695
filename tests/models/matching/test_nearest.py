import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vision_trt as vt


def points(count, seed=0, width=8):
    rng = np.random.default_rng(seed)
    return vt.Features(
        rng.uniform(0, 100, (count, 2)), np.ones(count), rng.normal(size=(count, width)), (100, 100)
    )


def by_hand(f0, f1, mutual=True, ratio=None, max_distance=None, radius=None):
    a, b = (f.descriptors / np.linalg.norm(f.descriptors, axis=1, keepdims=True) for f in (f0, f1))
    distances = np.linalg.norm(a[:, None] - b, axis=2)
    distances[np.linalg.norm(f0.keypoints[:, None] - f1.keypoints, axis=2) > (radius or np.inf)] = np.inf
    found = {}
    for i, row in enumerate(distances if len(f1) else []):
        j, (best, second, *_) = row.argmin(), [*sorted(row), np.inf]
        is_clear = best < (max_distance or np.inf) and (ratio is None or best < ratio * second)
        if is_clear and (not mutual or distances[:, j].argmin() == i):
            found[i, j] = 1 - best**2 / 2
    return found


def assert_as_by_hand(matches, *pair, **options):
    found = dict(zip(map(tuple, matches.indices.tolist()), matches.scores.tolist(), strict=True))
    assert found == pytest.approx(by_hand(*pair, **options), abs=1e-5)


@pytest.fixture(scope="module")
def matcher():
    with vt.NearestNeighbor(device="cpu") as matcher:
        yield matcher


@settings(max_examples=60)
@given(
    st.integers(0, 140),
    st.integers(0, 140),
    st.fixed_dictionaries(
        {},
        optional={
            "mutual": st.booleans(),
            "ratio": st.just(0.8),
            "max_distance": st.just(0.6),
            "radius": st.just(15),
        },
    ),
)
def test_agrees_with_a_plain_search(matcher, count0, count1, options):
    pair = points(count0), points(count1, seed=1)
    assert_as_by_hand(matcher(*pair, **options), *pair, **options)


def test_lists_of_pairs_give_what_each_gives_alone(device):
    counts = [(100, 90), (0, 5), (1, 1), (300, 20), (5, 0), *[(120, 128)] * 5, (2100, 50)]
    pairs = [(points(a, i), points(b, 100 + i)) for i, (a, b) in enumerate(counts)]
    with vt.NearestNeighbor(device=device, ratio=0.9) as matcher:
        for results in (matcher(pairs), matcher(*zip(*pairs, strict=True))):
            for pair, matches in zip(pairs, results, strict=True):
                assert_as_by_hand(matches, *pair, ratio=0.9)
        assert matcher([]) == []


def test_identical_descriptors_are_matched_once_and_fail_the_ratio_test(matcher):
    same = vt.Features(np.zeros((5, 2)), np.ones(5), np.eye(4)[[0] * 5], (9, 9))
    assert (len(matcher(same, same)), len(matcher(same, same, ratio=0.9))) == (1, 0)


def test_hand_built_features_may_be_empty_lists(matcher):
    assert len(matcher(vt.Features([], [], [], (9, 9)), points(3))) == 0


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((points(3), points(3, width=4)), {}, "8 and 4 wide"),
        ((points(3), np.ones((3, 8))), {}, "not ndarray"),
        ((points(3),), {}, "not NoneType"),
        (([points(2), points(2)],), {}, "list of pairs"),
        (([points(3)], []), {}, "two equal lists"),
        ((points(3), points(16385)), {}, "at most 16384"),
        ((points(3), vt.Features([[0, 0]], [1], [[np.nan] * 8], (9, 9))), {}, "NaN"),
        ((points(3), points(3)), {"ratio": 2}, "ratio is 2"),
        ((points(3), points(3)), {"threshold": 2}, "no option 'threshold'"),
    ],
)
def test_bad_input_is_named(matcher, arguments, options, message):
    with pytest.raises(vt.InputError, match=message):
        matcher(*arguments, **options)


@pytest.mark.slow
def test_tensorrt_rtx_builds_one_engine_for_all_counts_of_a_tier(rtx_builds):
    with vt.NearestNeighbor() as matcher:
        for count in (1, 200, 700, 1025):
            matcher(points(count), points(50))
        matcher(points(9000), points(5), radius=5)
    assert len(rtx_builds()) == 2
