"""A stand-in for the parts of vLLM's front end that the plugin meets, in version 0.25.1's shape."""

from pathlib import Path

_PLUGINS = """
from importlib.metadata import entry_points

def load_general_plugins():
    for plugin in entry_points(group="vllm.general_plugins"):
        plugin.load()()
"""
_MEDIA = """
import asyncio, base64, dataclasses, io, os
from urllib.parse import unquote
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
        return MediaWithBytes(image.convert(self.image_mode), data)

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
        with open(path, "rb") as file:
            return media_io.load_bytes(file.read())

    async def load_from_url_async(self, url, media_io, fetch_timeout=None):
        return await asyncio.to_thread(MediaConnector.load_from_url, self, url, media_io)

def fetch(url, allowed=None, **options):
    return connectors["http"](allowed).load_from_url_async(url, ImageMediaIO(**options))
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
            "mm_hashes": inputs.get_mm_hashes("m"),
        }

    def process(self, prompt, images, **options):
        items = {"image": types.SimpleNamespace(get_all=lambda: [each.media for each in images])}
        return self.apply(ProcessorInputs(prompt, items, [next(requests)], options), None)
"""


def write_vllm(folder, version="0.25.1"):
    files = {
        "__init__": f"__version__ = {version!r}",
        "plugins": _PLUGINS,
        "multimodal/__init__": "",
        "multimodal/media": _MEDIA,
        "multimodal/processing": _PROCESSING,
    }
    Path(folder, "vllm/multimodal").mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        Path(folder, "vllm", f"{name}.py").write_text(text)
