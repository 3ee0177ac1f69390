"""Small video files, made with PyAV."""

import functools
import tempfile
from pathlib import Path

import numpy as np

_FORMS = {
    "mp4": ("mp4", "libx264", {}),
    "streamable.mp4": ("mp4", "libx264", {"movflags": "faststart"}),
    "mkv": ("matroska", "libx264", {}),
    "webm": ("webm", "libvpx", {}),
    "avi": ("avi", "mpeg4", {}),
}
FORMS = list(_FORMS)


@functools.cache
def clip(form="mp4", frames=24, size=(64, 48), rate=8, with_sound=False):
    import av

    container_format, codec, options = _FORMS[form]
    still = np.random.default_rng(0).integers(256, size=(size[1], size[0], 3), dtype=np.uint8)
    with tempfile.NamedTemporaryFile() as file:
        with av.open(file.name, "w", format=container_format, options=options) as container:
            stream = container.add_stream(codec, rate=rate, width=size[0], height=size[1])
            stream.options = {"preset": "ultrafast"} if codec == "libx264" else {}
            if with_sound:
                _add_silence(container, "libopus" if form == "webm" else "aac", frames / rate + 1)
            for number in range(frames):
                frame = av.VideoFrame.from_ndarray(np.roll(still, 3 * number, axis=1))
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return Path(file.name).read_bytes()


def _add_silence(container, codec, seconds):
    import av

    stream = container.add_stream(codec, rate=48000, layout="mono")
    samples = np.zeros((1, int(48000 * seconds)), np.int16)
    frame = av.AudioFrame.from_ndarray(samples, layout="mono")
    frame.sample_rate, frame.pts = 48000, 0
    container.mux(stream.encode(frame))
    container.mux(stream.encode())
