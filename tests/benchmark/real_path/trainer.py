"""The trainer's part of a step: encode each prompt once, decode it once, and send its rollouts."""

import asyncio
import base64
import io
import random

import aiohttp
import orjson
from PIL import Image

from dataurl_cache import Encoder
from dataurl_cache._encoder import engine_of
from dataurl_cache._plan import Plan
from dataurl_cache.tools.run.programs.nemo_rl.data_urls import as_vllm_shows, settle_data_urls

GENERATIONS = 16


def baseline(prompts):
    """What NeMo RL does with `deduplicate_multimodal_data` on, if it encodes once a prompt."""

    def url_of(path):
        Image.open(path).convert("RGB").save(png := io.BytesIO(), "PNG")
        Image.open(path).convert("RGB")
        return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()

    return [[_image(url_of(path)) for path in paths] for paths in prompts]


def baseline_on_data_urls(prompts):
    """NeMo RL leaves a data URL as it is, and decodes it."""
    for urls in prompts:
        for url in urls:
            Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")
    return [list(map(_image, urls)) for urls in prompts]


def as_data_url(path):
    with Image.open(path) as image, open(path, "rb") as file:
        return f"data:{image.get_format_mimetype()};base64,{base64.b64encode(file.read()).decode()}"


def ours(prompts, seen=None, **settings):
    """As under `run`. The pictures that the trainer itself gets are added to `seen`."""
    parts = [_image(source) for sources in prompts for source in sources]
    with Encoder("cache", format="auto", **settings) as encoder:
        for part in parts:
            image = Plan(engine := engine_of(encoder)).one_image(part["image_url"])
            picture = engine.decode(image, as_vllm_shows)
            if seen is not None:
                seen.append(picture)
        settle_data_urls(rows := [{"responses_create_params": {"input": [{"content": parts}]}}])
        encoder.encode_examples(rows)
        urls = (part["image_url"] for part in parts)
        if encoder.stats.sent_inline or encoder.stats.store_errors:
            raise SystemExit(f"the cache failed: {encoder.stats}")
    return [[_image(next(urls)) for _ in paths] for paths in prompts]


def text_only(prompts, tokens):
    return [[{"type": "input_text", "text": " cat" * tokens}] for _ in prompts]


def send(agent, contents, generations=GENERATIONS, max_tokens=64, shuffled=False):
    """All of a step's rollouts at once, as NeMo RL sends them."""

    async def rollout(session, number, content):
        question = {"type": "input_text", "text": f"Question {number}: what is in this picture?"}
        messages = [{"role": "user", "content": [*content, question]}]
        request = {"max_output_tokens": max_tokens, "input": messages}
        row = orjson.dumps({"expected_answer": "cat", "responses_create_params": request})
        async with session.post(f"{agent.url}/run", data=row) as answer:
            body = await answer.read()
        if answer.status != 200:
            text = body.decode(errors="replace").replace("\\", "")
            raise RuntimeError(f"the agent answered {answer.status}: {text[:2000]}")
        orjson.loads(body)

    async def step():
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": "application/json"},
        ) as session:
            rows = [each for each in enumerate(contents) for _ in range(generations)]
            if shuffled:
                random.Random(0).shuffle(rows)
            await asyncio.gather(*(rollout(session, *row) for row in rows))

    asyncio.run(step())


def _image(url):
    return {"type": "input_image", "image_url": url, "detail": "auto"}
