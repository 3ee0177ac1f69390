"""A stand-in for NeMo RL: its import structure and its Ray actor, and nothing else."""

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
_CALLER = """
import os

import ray

from {module} import {function}


@ray.remote
class NemoGym:
    async def run_rollouts(self, examples):
        {function}(examples)
        return os.getpid(), examples
"""
ROLLOUT = """
import ray
from nemo_rl.environments.nemo_gym import NemoGym

ray.init(address="local", num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1")
pid, examples = ray.get(NemoGym.remote().run_rollouts.remote([row(*paths)] * 2))
ray.shutdown()
assert pid != os.getpid()
print(json.dumps(urls_in(examples)))
"""
"""A driver's script, for `run_python`."""


def write_stand_in(folder, function):
    module = GENERATIONS[function]
    files = {
        **{f"nemo_rl.{package}__init__": "" for package in ("", "data.", "environments.")},
        "nemo_rl.data.multimodal_utils": "",
        module: _DEFINER,
        "nemo_rl.environments.nemo_gym": _CALLER,
    }
    for name, text in files.items():
        path = Path(folder, *name.split(".")).with_suffix(".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.format(function=function, module=module))
