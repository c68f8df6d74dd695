"""Train superpoint-lite from scratch on one CPU core. weights/README.md describes the method.

pip install torch==2.13.0 numpy==2.4.6 opencv-python-headless==5.1.0.95 scikit-image==0.26.0 safetensors
python scripts/train_superpoint_lite.py --output superpoint-lite.safetensors
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from safetensors.torch import save
from superpoint_lite import validation
from superpoint_lite.losses import descriptor_loss, detector_loss
from superpoint_lite.network import Block, Network, score_maps
from superpoint_lite.scenes import TRAINING_PHOTOS, Image, dead_leaves, load_photos
from superpoint_lite.targets import agree, corner_response
from superpoint_lite.views import Pair, random_pair

STEPS = 24_000
STEPS_PER_SCENE = 50
PAIRS_PER_STEP = 4
VIEW_SIZE = 176
POINTS_PER_PAIR = 200
PHOTO_SHARE = 0.25
DETECTOR_WEIGHT = 7
TAUGHT_SHARE = 0.05  # of the steps: the first ones take their keypoints from a classical detector
FROZEN_SHARE = 0.1  # of the steps: the last ones use the batch norm statistics that get exported
METADATA = {"threshold": "0.005", "sampling": "centres", "license": "Apache-2.0"}


def draw_batch(rng: Generator, photos: Sequence[Image], scenes: Sequence[Image]) -> list[Pair]:
    pools = [photos if rng.random() < PHOTO_SHARE else scenes for _ in range(PAIRS_PER_STEP)]
    return [random_pair(rng, pool[int(rng.integers(len(pool)))], VIEW_SIZE) for pool in pools]


def batch_loss(network: Network, pairs: Sequence[Pair], *, taught: bool, bfloat16: bool) -> torch.Tensor:
    views = np.stack([view for pair in pairs for view in (pair.far, pair.near)])
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        logits, dense = network(torch.from_numpy(views)[:, None] / 255)
    scores = [corner_response(view) for view in views] if taught else score_maps(logits.detach()).numpy()
    agreements = [
        agree(far, near, pair.far_to_near, POINTS_PER_PAIR)
        for far, near, pair in zip(scores[0::2], scores[1::2], pairs, strict=True)
    ]
    describing, matched = descriptor_loss(dense, agreements)
    return describing + DETECTOR_WEIGHT * detector_loss(logits, agreements, matched)


def make_optimisers(network: Network) -> list[torch.optim.Optimizer]:
    """Muon for the hidden kernels, and AdamW for the first kernel, the two last ones and the biases."""
    hidden = [layer.matrix for layer in network.children() if isinstance(layer, Block)][1:]
    others = [tensor for tensor in network.parameters() if all(tensor is not matrix for matrix in hidden)]
    return [
        torch.optim.Muon(hidden, lr=0.012, weight_decay=0.02, momentum=0.9),
        torch.optim.AdamW(others, lr=0.004, weight_decay=0.005, fused=True),
    ]


def train(output: Path, steps: int, seed: int, *, bfloat16: bool) -> None:
    """Train for `steps` steps. The last step's weights are the result: validation only reports."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    held_out = validation.validation_pairs()
    for name, detector in (("ORB", cv2.ORB), ("SIFT", cv2.SIFT)):
        extract = validation.classical(detector.create(validation.POINTS))
        print(f"{name}: {validation.score(extract, held_out)}", flush=True)
    photos = load_photos(TRAINING_PHOTOS)
    scenes = [dead_leaves(rng, photos) for _ in range(1 + steps // STEPS_PER_SCENE)]

    network = Network()
    optimisers = make_optimisers(network)
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min((step + 1) / 100, 1 - step / steps))
        for optimiser in optimisers
    ]
    for step in range(1, steps + 1):
        network.train(step <= (1 - FROZEN_SHARE) * steps)
        pairs = draw_batch(rng, photos, scenes)
        network.zero_grad()
        batch_loss(network, pairs, taught=step <= TAUGHT_SHARE * steps, bfloat16=bfloat16).backward()
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            schedule.step()
        if step % 2000 == 0 or step == steps:
            result = validation.score(validation.learned(network.eval()), held_out)
            print(f"step {step}, {time.process_time() / 60:.1f} CPU minutes: {result}", flush=True)
            output.write_bytes(save(network.export(), METADATA))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train superpoint-lite from scratch on one CPU core.")
    parser.add_argument("--output", type=Path, required=True, help="the .safetensors file to write")
    parser.add_argument("--steps", type=int, default=STEPS, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--float32", action="store_true", help="for CPUs without bfloat16 instructions")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error(f"--steps must be at least 1, not {arguments.steps}")
    if not arguments.output.parent.is_dir():
        parser.error(f"--output is in a folder that does not exist: {arguments.output.parent}")
    # One thread fixes the order of every sum, so a seed gives the same weights whatever the core count.
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    train(arguments.output, arguments.steps, arguments.seed, bfloat16=not arguments.float32)


if __name__ == "__main__":
    main()
