"""In each minor version of vLLM, compare the engine's inputs under `run` with stock's."""

import argparse
import json
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

sys.path.append(str(Path(__file__).parent.parent))

from checking import awkward_prompts, compare, engine_inputs
from servers import CACHES_OFF, start_vllm
from trainer import as_data_url

import images
from dataurl_cache import Encoder

VERSIONS = """
    0.17.1 0.18.1 0.19.1 0.20.2 0.21.0 0.22.1 0.23.0 0.24.0 0.25.1 0.26.0 0.27.1 0.28.0 0.29.0
    0.30.0 0.31.0 0.32.0 0.33.0 0.34.0 0.35.0 0.36.0
"""
RACY = ("0.19.1",)
"""In these, stock's own threads fail on the tokenizer when requests come at once."""
GENERATIONS = 3


def ask(server, prompts, version):
    def request(urls):
        content = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        messages = [{"role": "user", "content": content}]
        body = {"model": "m", "max_tokens": 5, "logprobs": True, "messages": messages}
        address, kind = f"{server.url}/v1/chat/completions", {"Content-Type": "application/json"}
        try:
            urlopen(Request(address, json.dumps(body).encode(), kind)).close()
        except HTTPError as error:
            sys.exit(f"{server.log.read_text()}\nvLLM answered {error.read()[:500]}")

    with ThreadPoolExecutor(1 if version in RACY else 8) as threads:
        return engine_inputs(lambda: list(threads.map(request, prompts * GENERATIONS)))


def check(version, prompts):
    """Returns `run`'s report, which must show that both kinds of work were saved."""
    with Encoder("cache", send="reference") as encoder, ExitStack() as stack:
        references = [encoder.encode_many(urls) for urls in prompts]
        stock, ours = (
            start_vllm(stack, flags, *CACHES_OFF, version=version)
            for flags in (None, ["--cache-dir", "cache", "--send", "reference", "--require"])
        )
        stock.wait_until_ready(), ours.wait_until_ready()
        expected = ask(stock, prompts, version)
        for sent in (references, prompts):
            compare(version, ask(ours, sent, version), expected, len(prompts))
    for _ in range(100):
        found = re.findall(r"vLLM, (\w+): (\d+) images, (\d+) computed", ours.log.read_text())
        if len(found) == 2 and all(int(done) < int(seen) for _, seen, done in found):
            return ", ".join(f"{work}: {done} of {seen}" for work, seen, done in found)
        time.sleep(0.1)
    sys.exit(f"{version}: work was not shared:\n{ours.log.read_text()[-2000:]}")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("versions", nargs="*", default=VERSIONS.split())
versions = parser.parse_args().versions
with tempfile.TemporaryDirectory(prefix="dataurl-cache-benchmark-") as work, chdir(work):
    makers = images.png_photos, images.jpeg_photos, images.charts
    paths = awkward_prompts(*(make(Path(work, make.__name__), 1)[0] for make in makers))
    for version in versions:
        report = check(version, [list(map(as_data_url, prompt)) for prompt in paths])
        print(f"{version}: the engine's inputs are as stock. {report}", flush=True)
