"""Generated programs that read video files. Usage: video_programs.py files SEED COUNT."""

import io
import random
import sys
from pathlib import Path

import av
import numpy as np
import torch
import torchvision
from outcomes import likeness, outcome, picture, record
from processor_programs import then
from qwen_vl_utils import vision_process
from torchcodec.decoders import VideoDecoder

READERS = dict(vision_process.VIDEO_READER_BACKENDS)


def clip(seed):
    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate=8, width=160, height=120)
        for number in range(24):
            frame = av.VideoFrame.from_ndarray(np.array(picture(100 * seed + number, (160, 120))))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def opening_reader(ele):
    """It changes its argument, as ms-swift's readers do."""
    ele["video"] = io.BytesIO(Path(ele["video"]).read_bytes())
    return READERS["torchcodec"](ele)


def random_reader(ele):
    video, *facts = READERS["torchcodec"](ele)
    return video[torch.randperm(len(video))], *facts


def fetch(draw):
    reader = draw.choice([READERS["torchcodec"]] * 3 + [opening_reader, random_reader])
    vision_process.VIDEO_READER_BACKENDS["torchcodec"] = reader
    settings = draw.choice([{}, {"nframes": 4}, {"fps": 4}, {"nframes": 99}, {"video_start": 1}])
    settings |= draw.choice([{}, {"resized_height": 56, "resized_width": 84}])
    options = draw.choice([{}, {"return_video_metadata": True, "return_video_sample_fps": True}])
    least_tokens = draw.choices([8, 8, 16], k=4)

    def call(turn):
        vision_process.VIDEO_MIN_TOKEN_NUM = least_tokens[turn]
        ele = {"video": "a.mp4", **settings}
        return vision_process.fetch_video(ele, **options), type(ele["video"]).__name__

    return f"fetch_video {reader.__name__} {settings} {options} {least_tokens}", call


def decode(draw):
    form = draw.choice([str, Path.read_bytes, lambda path: io.BytesIO(path.read_bytes())])
    indices = draw.choices([[0, 5], [0, 5], [7, 3], torch.tensor([0, 5]), [99]], k=4)
    orders = draw.choices(["NCHW", "NCHW", "NHWC"], k=4)

    def call(turn):
        decoder = VideoDecoder(form(Path("a.mp4")), dimension_order=orders[turn])
        frames = decoder.get_frames_at(indices[turn])
        return frames.data, frames, decoder.get_frame_at(6).data

    return f"get_frames_at {indices} {orders}", call


def files(seed, count):
    draw, clips = random.Random(seed), [clip(1), clip(2)]
    for _ in range(count):
        name, call = draw.choice([fetch, decode])(draw)
        for turn in range(4):
            if turn == 0 or draw.random() < 0.2:
                Path("a.mp4").write_bytes(draw.choice(clips))
            torch.manual_seed(turn)
            result, seen = outcome(lambda: call(turn))  # noqa: B023
            record(name, [seen, then(draw, [], result)])
    scripted = torch.jit.script(torchvision.transforms.Resize([8, 8]))
    record("TorchScript", likeness(scripted(torch.ones(2, 3, 16, 16, dtype=torch.uint8))))


if __name__ == "__main__":
    files(sys.argv[2], int(sys.argv[3]))
