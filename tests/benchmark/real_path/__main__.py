"""Rollouts through NeMo Gym's servers and vLLM's front end, with no GPU. Needs Python 3.13.

The first run builds a venv of about 7 GB. Other arguments go to `measure.py`, or with `--versions`
to `versions.py`.
"""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).parent
# What vLLM's front end imports. vLLM's own list would add gigabytes of GPU kernels.
PACKAGES = """
    torch==2.14.1 torchvision==0.29.1 nemo-gym==0.7.0 fastapi==0.136.3 transformers==5.8.1 regex
    sentencepiece blake3 py-cpuinfo protobuf prometheus_client prometheus-fastapi-instrumentator
    tiktoken lark partial-json-parser jsonschema pyzmq msgspec mistral_common[image]
    opencv-python-headless einops cloudpickle watchfiles python-json-logger cbor2 ijson setproctitle
    openai-harmony llguidance<1.8 num2words xgrammar>=0.2.1,<1 compressed-tensors nvidia-ml-py
    model-hosting-container-standards matplotlib scikit-image psutil gguf meteorjson av
"""


def build(folder):
    if sys.version_info[:2] != (3, 13):
        sys.exit("NeMo Gym needs Python 3.13. Run this with one.")
    venv.create(folder, with_pip=True)
    install = [folder / "bin/pip", "install", "--quiet"]
    subprocess.run([*install, *PACKAGES.split(), "--editable", HERE.parents[2]], check=True)
    subprocess.run([folder / "bin/python", HERE / "model.py", folder / "model"], check=True)


parser = argparse.ArgumentParser(prog="python3.13 tests/benchmark/real_path", description=__doc__)
parser.add_argument("--venv", type=Path, default=Path("build/real-path"))
parser.set_defaults(script="measure.py")
for name, purpose in (("versions", "check each version of vLLM"), ("videos", "measure videos")):
    parser.add_argument(
        f"--{name}", dest="script", action="store_const", const=f"{name}.py", help=purpose
    )
options, others = parser.parse_known_args()
if not (options.venv / "model/config.json").exists():
    build(options.venv.absolute())
python = options.venv.absolute() / "bin/python"
os.execv(python, [python, HERE / options.script, *others])
