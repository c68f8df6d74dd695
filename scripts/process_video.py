"""Track objects, and the points that are not on people, through a video in one pass.

python scripts/process_video.py in.mp4 out.mp4 --detector yolox-s
"""

import argparse

import vision_trt as vt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("output")
    parser.add_argument("--detector", default="yolox-s")
    arguments = parser.parse_args()

    with vt.YOLO(arguments.detector) as detector, vt.SuperPoint("superpoint-lite") as extractor:
        pipeline = vt.Pipeline(
            objects=vt.ByteTrack(detector), points=vt.PointTracker(extractor, ignore="person")
        )
        for frame in pipeline.run(arguments.video, outputs=arguments.output):
            print(f"{frame.time_seconds:6.2f} s  {frame['objects']}  {frame['points']}")


if __name__ == "__main__":
    main()
