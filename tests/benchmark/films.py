"""The benchmark's videos: 30 s of 720p H.264, which pan across a photo."""

import av
import numpy as np

import images

FRAMES, WIDTH, HEIGHT = 900, 1280, 720


def clips(folder, count=2):
    """They take long to make, so those that are in `folder` already are used again."""
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{number}.mp4" for number in range(count)]
    for path, photo in zip(paths, images.photos((WIDTH + FRAMES, HEIGHT + FRAMES)), strict=False):
        if not path.exists():
            _write(path.with_suffix(".part"), np.asarray(photo))
            path.with_suffix(".part").rename(path)
    return list(map(str, paths))


def _write(path, photo):
    with av.open(str(path), "w", format="mp4") as container:
        options = {"preset": "veryfast"}
        stream = container.add_stream(
            "libx264", 30, options, width=WIDTH, height=HEIGHT, bit_rate=2_400_000
        )
        for step in range(FRAMES):
            view = np.ascontiguousarray(photo[step : step + HEIGHT, step : step + WIDTH])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(view)))
        container.mux(stream.encode())
