"""vLLM's media connector on 8 requests for each of 2 videos, plain and under `run`."""

import asyncio
import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

from servers import QUIET, VLLM, installed_vllm

import films

FOLDER = Path(sys.prefix, "clips")


async def job(paths):
    """The front end makes a connector for each request, once it has loaded the plugins."""
    from vllm.multimodal.media import MEDIA_CONNECTOR_REGISTRY
    from vllm.plugins import load_general_plugins

    def request(path):
        options = {"media_io_kwargs": {"video": {"num_frames": 16}}}
        connector = MEDIA_CONNECTOR_REGISTRY.load(
            "http", allowed_local_media_path=str(FOLDER), **options
        )
        return connector.fetch_video_async(f"file://{path}")

    load_general_plugins()
    started = time.process_time()
    videos = await asyncio.gather(*(request(path) for path in paths for _ in range(8)))
    seconds = time.process_time() - started
    results = [[hashlib.sha1(frames).hexdigest(), repr(metadata)] for frames, metadata in videos]
    print(json.dumps([seconds, results]))


def outcome(*before):
    command = [*before, sys.executable, __file__, *films.clips(FOLDER)]
    variables = os.environ | QUIET | {"PYTHONPATH": installed_vllm(VLLM)}
    return json.loads(subprocess.check_output(command, env=variables).splitlines()[-1])


if sys.argv[1:]:
    asyncio.run(job(sys.argv[1:]))
else:
    plain, expected = outcome()
    ours, found = outcome(sys.executable, "-m", "dataurl_cache", "run", "--require", "--")
    if found != expected:
        sys.exit("the frames differ")
    print(f"CPU seconds: {plain:.2f} plain, {ours:.2f} under run, {plain / ours:.1f} times less")
