"""A stand-in for NeMo RL: its import structure, its Ray actor and its two ways to an image."""

from pathlib import Path

GENERATIONS = {
    "encode_images_in_examples": "nemo_rl.data.multimodal_utils",
    "normalize_media_in_examples": "nemo_rl.environments.nemo_gym_multimodal",
}
"""The function that each generation calls, and the module that defines it."""

_DEFINER = """
def {function}(nemo_gym_examples):
    return nemo_gym_examples  # left unpatched, it encodes nothing
"""
_RESOLVER = """
def resolve_to_image(image_path_or_image):
    return "NeMo RL's own"

def extract_input_images_from_responses_messages(messages):
    return [resolve_to_image(part["image_url"]) for part in messages[0]["content"]]

def loaded_for_gym(source):
    messages = [{{"content": [{{"image_url": source}}]}}]
    return extract_input_images_from_responses_messages(messages)[0]

def sizes_in(example):
    messages = example["responses_create_params"]["input"]
    images = extract_input_images_from_responses_messages(messages)
    return [getattr(image, "size", image) for image in images]
"""
_READS_FRAMES = "from nemo_rl.data.multimodal_utils import resolve_to_image"
_CALLER = """
import sys

from nemo_rl.data.multimodal_utils import resolve_to_image, sizes_in
from {module} import {function}


class NemoGym:
    async def run_rollouts(self, examples, timer_prefix):
        {function}(examples)
        for index, example in enumerate(examples):
            is_last = index == len(examples) - 1
            metrics = {{timer_prefix + "/await_results": 1.5}} if is_last else None
            result = {{"row": example, "sizes": sizes_in(example), "in": sys.prefix}}
            yield index, {agent}result, metrics
"""
_AS_AN_ACTOR = "import ray\nNemoGym = ray.remote(max_restarts=-1)(NemoGym)"
ROLLOUT = """
import json, os, sys
import ray
from nemo_rl.data.multimodal_utils import sizes_in
from nemo_rl.environments.nemo_gym import NemoGym

ray.init(_node_ip_address="127.0.0.1")
content = [{"type": "input_image", "image_url": os.path.abspath(path)} for path in sys.argv[1:]]
example = {"responses_create_params": {"input": [{"content": content}]}}

def new_actor():
    python = os.environ.get("ACTOR_PYTHON", sys.executable)
    environment = {"py_executable": python, "env_vars": {**os.environ}}
    return NemoGym.options(runtime_env=environment).remote()

def step(actor):
    items = actor.run_rollouts.options(num_returns="streaming").remote([example] * 2, "timing")
    *_, result, metrics = [ray.get(item) for item in items][-1]
    [message] = result["row"]["responses_create_params"]["input"]
    urls = [part["image_url"] for part in message["content"]]
    return result | {"urls": urls, "metrics": metrics, "driver_sizes": sizes_in(example)}
"""
"""The start of a driver's script. `step(new_actor())` is what one step gave both sides."""


def write_stand_in(folder, function, *, on_ray=False):
    files = {
        **{f"nemo_rl.{package}__init__": "" for package in ("", "data.", "environments.")},
        "nemo_rl.data.multimodal_utils": _RESOLVER,
        "nemo_rl.environments.nemo_gym_video": _READS_FRAMES,
        "nemo_rl.environments.nemo_gym": _CALLER + _AS_AN_ACTOR * on_ray,
    }
    module = GENERATIONS[function]
    files[module] = files.get(module, _READS_FRAMES) + _DEFINER
    agent = '{"name": "agent"}, ' if function == "normalize_media_in_examples" else ""
    for name, text in files.items():
        path = Path(folder, *name.split(".")).with_suffix(".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.format(function=function, module=module, agent=agent))
