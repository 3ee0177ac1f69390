"""The trainers that save an image as a PNG. Each stand-in has the same signature and result."""

import base64
import importlib
import inspect
import io
import sys
from pathlib import Path

import pytest
from PIL import Image

from dataurl_cache import _request
from dataurl_cache._plan import Plan
from dataurl_cache.tools.run.hook.dataurl_cache_table import PROGRAMS
from dataurl_cache.tools.run.patching import CannotPatch
from dataurl_cache.tools.run.programs.png_savers import fingerprint
from support import noise, photo, saved
from support.alarms import assert_every_alarm_passes
from support.pngs import zeroed
from support.venvs import run

STAND_IN = """
import base64
from PIL import Image
from support import saved

calls = []

def _text(image, format="PNG"):
    calls.append(image)
    return base64.b64encode(saved(image, format)).decode()

def encode_image_to_base64_with_size_limit(image, *, max_size_bytes):
    return _text(image if len(saved(image)) <= max_size_bytes else image.reduce(2))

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
LIMITED = "encode_image_to_base64_with_size_limit"


@pytest.fixture
def program(tmp_path, monkeypatch):
    """A function that imports a stand-in, and returns it with its integration and its function."""

    def load(key):
        Path(f"stand_in_{key}.py").write_text(f"{STAND_IN}\nURL = {URL!r}\ndef {FUNCTIONS[key]}\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.delitem(sys.modules, f"stand_in_{key}", raising=False)
        integration = importlib.import_module(f"dataurl_cache.tools.run.programs.{key}")
        return (
            importlib.import_module(f"stand_in_{key}"),
            integration,
            next(iter(integration.KNOWN)),
        )

    return load


@pytest.fixture
def patched(program, monkeypatch):
    def patch(key, function=None):
        module, integration, name = program(key)
        known = {each: fingerprint(getattr(module, each)) for each in integration.KNOWN}
        monkeypatch.setattr(integration, "KNOWN", known)
        if key == "lmms_eval":
            known = {LIMITED: fingerprint(getattr(module, LIMITED))}
            monkeypatch.setattr(integration, "KNOWN_WITH_LIMIT", known)
        theirs = getattr(module, name := function or name)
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
    results = [ours(noise())]
    with monkeypatch.context() as no_more_encodes:
        no_more_encodes.setattr(_request, "render", None)
        assert (ours(noise()), calls) == (results[0], [])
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


@pytest.mark.parametrize("key", FUNCTIONS)
def test_an_error_of_ours_falls_back_with_one_warning(patched, key, monkeypatch, capsys):
    theirs, ours, _ = patched(key)
    monkeypatch.setattr(Plan, "__enter__", None)
    assert ours(noise()) == ours(noise()) == theirs(noise())
    assert capsys.readouterr().err.count("failed (TypeError") == 1


def test_an_error_in_the_input_is_the_programs_own(patched, capsys):
    with pytest.raises(FileNotFoundError):
        patched("lmms_eval")[1]("missing.png")
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("key", FUNCTIONS)
def test_a_damaged_image_is_the_programs_error_although_it_is_tried_twice(patched, key, mode):
    damaged = zeroed(saved(photo((400, 300)).convert(mode)))
    with pytest.raises(OSError):
        patched(key)[1](Image.open(io.BytesIO(damaged)))


def test_lmms_evals_limit_on_size_is_left_to_it_unless_any_png_would_fit(patched):
    _, ours, calls = patched("lmms_eval", LIMITED)
    assert content(ours(noise(), max_size_bytes=5000))[-1] == noise().convert("RGBA").tobytes()
    assert calls == []
    ours(noise(), max_size_bytes=1500)
    assert len(calls) == 1
    ours(Image.new("RGB", (100, 100)), max_size_bytes=3 * 100 * 100)
    assert len(calls) == 2


def test_a_fingerprint_changes_with_the_code_alone():
    def plain(image, level=1):
        return image + level

    def explained(image: int, level: int = 1) -> int:
        """Words."""
        return image + level  # more words

    def changed(image, level=2):
        return image + level

    assert fingerprint(plain) == fingerprint(explained) != fingerprint(changed)


@pytest.mark.parametrize("key", PROGRAMS)
def test_each_row_has_its_file(key):
    assert callable(importlib.import_module(f"dataurl_cache.tools.run.programs.{key}").patch)


@pytest.mark.parametrize(("root", "reaches"), [("images", True), ("a,b", False)])
def test_areals_slurm_workers_get_our_variables_or_the_user_is_told(root, reaches):
    for folder in ("areal/infra/utils", "areal/infra/launcher", root):
        Path(folder).mkdir(parents=True)
    Path("areal/infra/utils/launcher.py").write_text("BASE_ENVIRONS = {}")
    Path("areal/infra/launcher/slurm.py").write_text(
        "from areal.infra.utils.launcher import BASE_ENVIRONS; print(*BASE_ENVIRONS)"
    )
    done = run("--root", root, sys.executable, "-m", "areal.infra.launcher.slurm")
    assert ("DATAURL_CACHE_RUN" in done.stdout, "NOT patched" in done.stderr) == (
        reaches,
        not reaches,
    )


def test_an_alarm_at_any_point_of_ours_reaches_the_job(patched):
    theirs, ours, _ = patched("trl")
    assert_every_alarm_passes(lambda: content(ours(noise())), content(theirs(noise())))
