"""Time vision_trt beside its peers in one run, on the same weights, precision, input size and frames.

The peers are not dependencies of the package: pip install ultralytics transformers kornia

    python scripts/compare_peers.py --video people.mp4 --detector yolov8n.onnx --checkpoint yolov8n.pt \\
        --segmenter yolo26n-seg.onnx --superpoint superpoint_v1.pth --lightglue superpoint_lightglue.pth

A row whose weights are not given is left out.
"""

import argparse
import os
import tempfile
from pathlib import Path

from peers import detection, features, host
from peers.contest import HEADING, Setup, hold
from peers.material import Material

from vision_trt.bench.sweep import describe_hardware
from vision_trt.runtime.devices import resolve_device

ROWS = detection.ROWS | features.ROWS | host.ROWS


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--video", type=Path, required=True, help="all inputs are made from it")
    parser.add_argument("--detector", type=Path, help="an Ultralytics ONNX export with a raw head")
    parser.add_argument("--checkpoint", type=Path, help="the detector's .pt file, for Ultralytics on PyTorch")
    parser.add_argument("--segmenter", type=Path, help="an Ultralytics ONNX export with masks")
    parser.add_argument("--superpoint", type=Path, help="Magic Leap's .pth file")
    parser.add_argument("--lightglue", type=Path, help="a full-size LightGlue .pth file")
    parser.add_argument(
        "--features",
        type=Path,
        help="an .npz of keypoints0/1, descriptors0/1 and image_size, for other weights",
    )
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seconds", type=float, default=1.5, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=2, help="contestants take turns; the best round counts")
    parser.add_argument("--device", default="auto")
    arguments = vars(parser.parse_args())
    video, rows, device = (
        arguments.pop("video"),
        arguments.pop("rows"),
        resolve_device(arguments.pop("device")),
    )
    with tempfile.TemporaryDirectory() as folder:
        # Ultralytics otherwise installs packages, and reports its use.
        os.environ.update(
            YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=folder
        )
        setup = Setup(Material(video, Path(folder), is_large=device != "cpu"), device, **arguments)
        print(f"{describe_hardware(device)}\n\n{HEADING}", flush=True)
        for name in rows:
            if (contest := ROWS[name](setup)) is not None:
                print(hold(contest, setup), flush=True)


if __name__ == "__main__":
    main()
