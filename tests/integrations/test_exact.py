"""The trainers that save an image as a PNG. Each stand-in has the same signature and result."""

import base64
import importlib
import inspect
import io
import sys
from pathlib import Path

import pytest
from PIL import Image

from dataurl_cache import _tally
from dataurl_cache._hook.dataurl_cache_table import INTEGRATIONS
from dataurl_cache._integrations import CannotPatch
from dataurl_cache._integrations.exact import fingerprint
from support import noise, saved

STAND_IN = """
import base64
from PIL import Image
from support import saved

calls = []

def _text(image, format="PNG"):
    calls.append(image)
    return base64.b64encode(saved(image, format)).decode()

encode_image_to_bytes = _encode_pil_image_to_bytes = _text
"""
FUNCTIONS = {
    "slime": "encode_image_for_rollout_engine(image): return URL + _text(image.convert('RGB'))",
    "areal": "image2base64(images): "
    "return [*map(_text, images if type(images) is list else [images])]",
    "trl": "pil_to_base64(image): return _text(image)",
    "nemo_rl_datasets": "pil_to_base64(image, format='PNG'): return URL + _text(image, format)",
    "lmms_eval": "encode_image_to_base64(image, *, image_format='PNG', convert_rgb=False):\n"
    "    image = Image.open(image) if type(image) is str else image\n"
    "    return _text(image.convert('RGB') if convert_rgb else image, image_format)",
}
URL = "data:image/png;base64,"


@pytest.fixture
def program(tmp_path, monkeypatch):
    """A function that imports a stand-in, and returns it with its integration and its function."""

    def load(key):
        Path(f"stand_in_{key}.py").write_text(f"{STAND_IN}\nURL = {URL!r}\ndef {FUNCTIONS[key]}\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, f"stand_in_{key}", raising=False)
        integration = importlib.import_module(f"dataurl_cache._integrations.{key}")
        return (
            importlib.import_module(f"stand_in_{key}"),
            integration,
            next(iter(integration.KNOWN)),
        )

    monkeypatch.setattr(_tally, "_figures", {})
    return load


@pytest.fixture
def patched(program, monkeypatch):
    def patch(key):
        module, integration, name = program(key)
        known = {each: fingerprint(getattr(module, each)) for each in integration.KNOWN}
        monkeypatch.setattr(integration, "KNOWN", known)
        theirs = getattr(module, name)
        integration.patch(module)
        return theirs, getattr(module, name), module.calls

    return patch


def content(result):
    """The form of a result, and all that a server could read from it."""
    if isinstance(result, list):
        return list(map(content, result))
    image = Image.open(io.BytesIO(base64.b64decode(result.removeprefix(URL))))
    return result.startswith(URL), image.format, image.mode, image.convert("RGBA").tobytes()


@pytest.mark.parametrize("key", FUNCTIONS)
def test_the_signature_the_form_and_the_pixels_stay_under_any_setting(patched, key, monkeypatch):
    for setting in ("MAX_SIDE=5", "FORMAT=jpeg", "SEND=reference"):
        monkeypatch.setenv(*f"DATAURL_CACHE_{setting}".split("="))
    theirs, ours, calls = patched(key)
    assert inspect.signature(ours) == inspect.signature(theirs)
    results = [ours(noise()) for _ in range(3)]
    assert (calls, _tally._figures[INTEGRATIONS[key][0]]()["hits"]) == ([], 2)
    assert content(results[0]) == content(theirs(noise()))
    keyed = Image.open(io.BytesIO(saved(noise(), transparency=noise().getpixel((0, 0)))))
    for image in (noise(mode="RGBA"), noise(mode="L"), noise().convert("P"), keyed):
        assert content(ours(image)) == content(theirs(image))


@pytest.mark.parametrize(
    ("key", "arguments", "options"),
    [
        ("areal", [[noise(1), noise(mode="RGBA"), noise(2)]], {}),
        ("nemo_rl_datasets", [noise(), "JPEG"], {}),
        ("lmms_eval", [noise()], {"image_format": "JPEG"}),
        ("lmms_eval", ["alpha.png"], {}),
        ("lmms_eval", ["alpha.png"], {"convert_rgb": True}),
    ],
)
def test_other_inputs_and_options(patched, key, arguments, options):
    noise(mode="RGBA").save("alpha.png")
    theirs, ours, _ = patched(key)
    assert content(ours(*arguments, **options)) == content(theirs(*arguments, **options))


@pytest.mark.parametrize("key", FUNCTIONS)
def test_a_function_that_we_do_not_know_is_left_alone(program, key):
    module, integration, name = program(key)
    theirs = getattr(module, name)
    with pytest.raises(CannotPatch, match=f"{name} is not the one that we know"):
        integration.patch(module)
    assert getattr(module, name) is theirs


def test_a_fingerprint_changes_with_the_code_alone():
    def plain(image, level=1):
        return image + level

    def explained(image: int, level: int = 1) -> int:
        """Words."""
        return image + level  # more words

    def changed(image, level=2):
        return image + level

    assert fingerprint(plain) == fingerprint(explained) != fingerprint(changed)


@pytest.mark.parametrize("key", INTEGRATIONS)
def test_each_row_has_its_file(key):
    assert callable(importlib.import_module(f"dataurl_cache._integrations.{key}").patch)
