"""Generated video for tests. Every frame shows its own number, which `number_in` reads back."""

from fractions import Fraction

import av
import cv2
import numpy as np

BITS = 12


def numbered_image(number, size=(96, 64)):
    """BGR: the number as black and white bars in the top half, over a pattern that moves."""
    width, height = size
    y, x = np.mgrid[:height, :width]
    waves = [np.sin((x + 2 * number) / 9 + channel) * np.cos((y + number) / 7) for channel in (0, 1, 2)]
    image = (128 + 80 * np.dstack(waves)).astype(np.uint8)
    image[: height // 2] = (255 * (number >> (x[0] * BITS // width) & 1))[:, None]
    return image


def number_in(image):
    height, width = image.shape[:2]
    bars = [image[height // 4, int((bit + 0.5) * width / BITS)].mean() > 128 for bit in range(BITS)]
    return sum(int(on) << bit for bit, on in enumerate(bars))


def write_clip(
    path,
    frames=30,
    *,
    size=(96, 64),
    rate=25,
    times=None,
    codec="libx264",
    options=None,
    container_options=None,
    rotation=None,
    beeps=None,
    audio_codec="aac",
    **settings,
):
    """Write `frames` (a count of numbered images, or BGR arrays) to `path`, and return it.

    `times` are seconds, one a frame. `rotation` is `set_display_rotation`'s arguments. `beeps` adds sound,
    with a tone at each of these seconds. `settings` are the stream's, such as `pix_fmt` or `gop_size`.
    """
    images = [numbered_image(i, size) for i in range(frames)] if isinstance(frames, int) else list(frames)
    tick = Fraction(1, 90000) if times else 1 / Fraction(rate)
    times = times or [i * tick for i in range(len(images))]
    with av.open(f"file:{path}", "w", container_options=container_options) as container:
        height, width = images[0].shape[:2]
        video = container.add_stream(
            codec, rate, options, width=width, height=height, time_base=tick, thread_count=1, **settings
        )
        if rotation:
            video.set_display_rotation(*rotation)
        audio = None if beeps is None else container.add_stream(audio_codec, 48000, layout="mono")
        packets = []
        for image, seconds in zip(images, times, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = round(seconds / tick), tick
            packets += video.encode(frame)
        packets += video.encode(None)
        if audio:
            packets += _sound(audio, float(times[0]), float(times[-1] + 1 / rate), beeps)
            packets.sort(key=lambda packet: packet.dts * packet.time_base)
        container.mux(packets)
    return path


def _sound(stream, start, end, beeps):
    seconds = np.arange(round(start * 48000), round(end * 48000)) / 48000
    on = sum((beep <= seconds) & (seconds < beep + 0.05) for beep in beeps)
    samples = (0.8 * on * np.sin(2 * np.pi * 1000 * seconds)).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
    frame.sample_rate, frame.time_base, frame.pts = 48000, Fraction(1, 48000), round(start * 48000)
    return stream.encode(frame) + stream.encode(None)


def read_clip(path):
    """(seconds from the first frame, BGR image) for each frame, by a plain decode."""
    with av.open(f"file:{path}") as container:
        frames = [(frame.time, frame.to_ndarray(format="bgr24")) for frame in container.decode(video=0)]
    return [(None if time is None else time - frames[0][0], image) for time, image in frames]


def opencv_count_and_rate(path):
    capture = cv2.VideoCapture(str(path))
    try:
        return capture.get(cv2.CAP_PROP_FRAME_COUNT), capture.get(cv2.CAP_PROP_FPS)
    finally:
        capture.release()
