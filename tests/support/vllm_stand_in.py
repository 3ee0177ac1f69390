"""A stand-in for the parts of vLLM's front end that the plugin meets, in version 0.25.1's shape."""

from pathlib import Path

_PLUGINS = """
from importlib.metadata import entry_points

def load_general_plugins():
    for plugin in entry_points(group="vllm.general_plugins"):
        plugin.load()()
"""
_MEDIA = """
import asyncio, base64, contextlib, dataclasses, io, os, pathlib
from urllib.parse import unquote
import numpy
from PIL import Image

decodes, connectors = [], {}

class MEDIA_CONNECTOR_REGISTRY:
    register = lambda name: lambda kind: connectors.update({name: kind}) or kind

@dataclasses.dataclass
class MediaWithBytes:
    media: object
    original_bytes: bytes

class ImageMediaIO:
    def __init__(self, image_mode="RGB", decoded_budget=None):
        self.image_mode, self.decoded_budget = image_mode, decoded_budget

    def load_bytes(self, data):
        decodes.append(data)
        image = Image.open(io.BytesIO(data))
        if self.decoded_budget:
            self.decoded_budget.charge(4 * image.width * image.height)
        is_as_asked = image.mode == self.image_mode  # it is then not loaded yet, as up to 0.19
        return MediaWithBytes(image if is_as_asked else image.convert(self.image_mode), data)

    def load_file(self, path):
        return self.load_bytes(path.read_bytes())

class VideoLoader:
    @classmethod
    @contextlib.contextmanager
    def _borrow_decoder(cls):
        yield

    @classmethod
    def load_bytes(cls, data, num_frames):
        decodes.append(data)
        return numpy.array(list(data[:num_frames]), "u1"), {"indices": [0]}

class VideoMediaIO:
    def __init__(self, loader, num_frames):
        self.image_io, self.video_loader, self.num_frames = ImageMediaIO(), loader(), num_frames

    def load_bytes(self, data):
        return self.video_loader.load_bytes(data, self.num_frames)

class AudioMediaIO:
    def load_bytes(self, data):
        return MediaWithBytes(Image.open(io.BytesIO(data)), decodes.append(data) or data)

@MEDIA_CONNECTOR_REGISTRY.register("http")
class MediaConnector:
    def __init__(self, allowed_local_media_path=None):
        self.allowed = allowed_local_media_path

    def load_from_url(self, url, media_io, fetch_timeout=None):
        if url.startswith("data:"):
            return media_io.load_bytes(base64.b64decode(url.partition(",")[2]))
        path = os.path.realpath(unquote(url.removeprefix("file://")))
        if not self.allowed or not path.startswith(self.allowed + "/"):
            raise PermissionError(path)
        return media_io.load_file(pathlib.Path(path))

    async def load_from_url_async(self, url, media_io, fetch_timeout=None):
        return await asyncio.to_thread(MediaConnector.load_from_url, self, url, media_io)

def fetch(url, allowed=None, kind=ImageMediaIO, **options):
    return connectors["http"](allowed).load_from_url_async(url, kind(**options))
"""
_PROCESSING = """
import dataclasses, itertools, types
import numpy as np

runs, requests = [], itertools.count()

@dataclasses.dataclass
class ProcessorInputs:
    prompt: list
    mm_data_items: dict
    mm_uuid_items: list
    hf_processor_mm_kwargs: dict

    def get_mm_hashes(self, model_id):
        return {"image": self.mm_uuid_items}

class BaseMultiModalProcessor:
    cache, info = None, types.SimpleNamespace(model_id="m")

    def apply(self, inputs, timing_ctx):
        runs.append(inputs)
        scale = inputs.hf_processor_mm_kwargs.get("scale", 1)
        tensors = [np.asarray(each) * scale for each in inputs.mm_data_items["image"].get_all()]
        return {
            "prompt_token_ids": [*inputs.prompt, 0],
            "mm_kwargs": {"image": [{"pixels": types.SimpleNamespace(data=t)} for t in tensors]},
            "mm_hashes": self.hashes_of(inputs),
        }

    def hashes_of(self, inputs):
        return inputs.get_mm_hashes("m")

    def process(self, prompt, images, others={}, **options):
        items = {"image": types.SimpleNamespace(get_all=lambda: [each.media for each in images])}
        items |= others
        return self.apply(ProcessorInputs(prompt, items, [next(requests)], options), None)
"""


SHAPES = {
    "0.20": lambda text: text,
    "0.27": lambda text: (
        text.replace("model_id):", "model_id, hash_algorithm):")
        .replace('hashes("m")', 'hashes("m", "blake3")')
        .replace('(model_id="m")', '(model_id="m", ctx=mock.Mock())')
        .replace("import numpy", "from unittest import mock\nimport numpy")
    ),
    "0.32": lambda text: (
        text.replace("hashes_of", "_get_mm_hashes")
        .replace("def get_mm_hashes(self, model_id", "def get_mm_hashes(self, model_id, *, new")
        .replace('hashes("m")', 'hashes("m", new=1)')
    ),
    "unknown": lambda text: text.replace(
        "apply(self, inputs, timing_ctx):", "apply(self, new, timing_ctx):\n        inputs = new"
    ),
}
"""The ways in which a request gets its hashes, by the first version that has each."""


def write_vllm(folder, shape="0.20"):
    files = {
        "__init__": "",
        "plugins": _PLUGINS,
        "multimodal/__init__": "",
        "multimodal/media": _MEDIA,
        "multimodal/processing": SHAPES[shape](_PROCESSING),
    }
    Path(folder, "vllm/multimodal").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        Path(folder, "vllm", f"{name}.py").write_text(text)
