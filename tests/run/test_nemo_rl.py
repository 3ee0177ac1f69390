"""`patch_nemo_rl`, against a stand-in. Its Ray actor is in the system tests."""

import logging
import sys
from pathlib import Path

import pytest

from dataurl_cache import encode_images_in_examples, patch_nemo_rl
from dataurl_cache.tools.run.programs.nemo_rl.metrics import add_metrics
from support import noise, row, run_python
from support.nemo_stand_in import GENERATIONS, write_stand_in
from support.venvs import run

PATCH = "import dataurl_cache; dataurl_cache.patch_nemo_rl()\n"
CHANGE_PIXELS = ["MAX_PIXELS=96", "PIXELS=displayed", "FORMAT=jpeg", "MAX_SIDE=7", "MAX_BYTES=900"]


@pytest.fixture(params=GENERATIONS)
def function(request, tmp_path, monkeypatch):
    write_stand_in("nemo", request.param)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "nemo"))
    return request.param


def test_importing_patches_nothing_and_patching_does_every_name(function):
    modules = {
        "nemo_rl.data.multimodal_utils",
        GENERATIONS[function],
        *(f"nemo_rl.environments.nemo_gym{end}" for end in ("", "_video")),
    }
    names = [f"{GENERATIONS[function]}.{function}", f"nemo_rl.environments.nemo_gym.{function}"]
    names += [f"{module}.resolve_to_image" for module in modules]
    script = f"""
        import dataurl_cache, {", ".join(modules)}
        from nemo_rl.data.multimodal_utils import resolve_to_image
        def are_ours():
            functions = resolve_to_image, {", ".join(names)}
            return list({{each.__module__.startswith("dataurl_cache") for each in functions}})
        print(json.dumps([are_ours(), sorted(dataurl_cache.patch_nemo_rl()), are_ours()]))
    """
    assert run_python(script)[0] == [[False], sorted(names), [True]]


@pytest.mark.parametrize("setting", CHANGE_PIXELS)
@pytest.mark.parametrize("function", ["encode_images_in_examples"], indirect=True)
def test_the_trainer_sees_the_servers_pixels_under_any_setting(
    function, setting, tmp_path, monkeypatch
):
    monkeypatch.setenv(*f"DATAURL_CACHE_{setting}".split("="))
    noise(mode="RGBA").save("a b.png")
    script = """
from nemo_rl.data.multimodal_utils import encode_images_in_examples
from nemo_rl.data.multimodal_utils import loaded_for_gym as resolve_to_image
[url] = urls_in(encode_images_in_examples([row(*paths)]))
assert pixels(resolve_to_image(paths[0])) == pixels(resolve_to_image(url)) == pixels(url)
assert pixels(url) != pixels("a b.png")
assert resolve_to_image("https://127.0.0.1:9/a") == "NeMo RL's own"
[held] = urls_in(encode_images_in_examples([row(part("") | {"image_url": noise()})]))
assert pixels(resolve_to_image(noise())) == pixels(held)
"""
    _, stderr = run_python(PATCH + script, (tmp_path / "a b.png").as_uri())
    [line] = [line for line in stderr.splitlines() if line.startswith("dataurl-cache: ")]
    assert f"caching in {tmp_path}/cache (" in line
    assert setting.lower() in line


@pytest.mark.parametrize("setting", CHANGE_PIXELS)
def test_what_the_server_reads_for_itself_is_not_changed(function, setting, image, monkeypatch):
    """That is a video's frames, and a file that a tool names."""
    monkeypatch.setenv(*f"DATAURL_CACHE_{setting}".split("="))
    script = """
url = dataurl_cache.Encoder().encode(paths[0])
modules = [each for name, each in sys.modules.items() if "environments.nemo_gym" in name]
assert all(pixels(each.resolve_to_image(url)) == pixels(url) for each in modules)
print(json.dumps(list({repr(each.resolve_to_image(paths[0])) for each in modules})))
"""
    assert run_python(PATCH + script, image)[0] == [repr("NeMo RL's own")]


@pytest.mark.parametrize(
    "item", [None, (1, {}), (1, 2, {"text": "a"}), (1, 2, None), {"a": 1}, "abc"]
)
def test_what_another_nemo_rl_might_yield_is_left_alone(item):
    before = repr(item)
    add_metrics(item)
    assert repr(item) == before


def test_an_error_of_ours_leaves_only_that_row_to_nemo_rl(function, image):
    script = f"""
from nemo_rl.environments.nemo_gym import {function} as encode
from nemo_rl.data.multimodal_utils import loaded_for_gym as resolve_to_image
noise().save("refused.eps")
good, left = urls_in(encode([row(paths[0]), row("refused.eps")]))
print(json.dumps([pixels(good) == pixels(paths[0]), left, resolve_to_image(left)]))
"""
    result, stderr = run_python(PATCH + script, image)
    assert result == [True, "refused.eps", "NeMo RL's own"]
    assert stderr.count("our patch of NeMo RL failed") == 1


def test_it_raises_if_nothing_was_patched():
    with pytest.raises(RuntimeError, match=r"nothing was patched.*No module named 'nemo_rl'"):
        patch_nemo_rl()


def test_without_the_patch_the_directory_is_only_logged(image, cache_dir, caplog, capsys):
    caplog.set_level(logging.INFO, "dataurl_cache")
    for _ in range(2):
        encode_images_in_examples([row(image)])
    assert caplog.messages == [f"caching data URLs in {cache_dir} (diskcache store)"]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("length", [3, 4])
def test_the_metrics_are_the_last_of_what_is_yielded(length):
    add_metrics(item := (*[{}] * (length - 1), {"time": 1.5}))
    assert (item[-2], item[-1]["dataurl_cache/hit_rate"]) == ({}, 1)


@pytest.mark.parametrize("send", ["inline", "reference"])
def test_of_a_data_url_both_sides_get_what_vllm_shows(function, send, monkeypatch):
    monkeypatch.setenv("DATAURL_CACHE_SEND", send)
    monkeypatch.setenv("DATAURL_CACHE_MAX_SIDE", "5")  # which does not apply to a data URL
    script = f"""
from nemo_rl.environments.nemo_gym import {function} as encode
from nemo_rl.data.multimodal_utils import loaded_for_gym as resolve_to_image
from support.pngs import with_chunks_at_the_end
files = [
    saved(noise(mode="RGBA")),
    saved(noise().convert("P"), transparency=noise().convert("P").getpixel((0, 0))),
    saved(noise(), "JPEG", exif=oriented(6)),
    with_chunks_at_the_end(saved(noise()), (b"eXIf", oriented(8).tobytes()[6:])),
    saved(noise().convert("RGBA")),
    saved(noise(), "JPEG"),
    with_chunks_at_the_end(saved(noise()), (b"tEXt", b"a\\0b")),
]
urls = ["data:image/png;base64," + base64.b64encode(each).decode() for each in files]
untouched = []
for data, url, sent in zip(files, urls, urls_in(encode([row(*urls)]))):
    file = payload_of(sent) if sent.startswith("data:") else Path(sent[7:]).read_bytes()
    assert pixels(file) == displayed(file) == displayed(data)  # to any version of vLLM
    assert pixels(resolve_to_image(url)) == pixels(resolve_to_image(sent)) == displayed(data)
    untouched.append(file == data)
print(json.dumps(untouched))
"""
    assert run_python(PATCH + script)[0] == [False] * 4 + [True] * 3


def test_a_failure_leaves_every_row_as_it_was(function, image):
    definer = Path("nemo", *GENERATIONS[function].split(".")).with_suffix(".py")
    definer.write_text(definer.read_text().replace("return nemo_gym_examples", "open('missing')"))
    script = f"""
import copy, pytest
from nemo_rl.environments.nemo_gym import {function} as encode
clear = "data:image/png;base64," + base64.b64encode(saved(noise(mode="RGBA"))).decode()
before = copy.deepcopy(rows := [row(paths[0], clear), row("missing.png")])
with pytest.raises(FileNotFoundError):
    encode(rows)
assert rows == before
"""
    run_python(PATCH + script, image)


@pytest.mark.parametrize(("setting", "notices"), [("MAX_SIDE=7", 1), ("FORMAT=auto", 0)])
@pytest.mark.parametrize("module", ["processors", "a_new_name"])
def test_without_gym_no_setting_changes_a_pixel(
    function, module, setting, notices, image, monkeypatch
):
    monkeypatch.setenv(*f"DATAURL_CACHE_{setting}".split("="))
    Path(f"nemo/nemo_rl/data/{module}.py").write_text("""
def vlm_hf_data_processor(images):
    from nemo_rl.data.multimodal_utils import resolve_to_image
    return [resolve_to_image(image) for image in images]
""")
    script = f"""
from nemo_rl.data.{module} import vlm_hf_data_processor
print(json.dumps(vlm_hf_data_processor(paths * 2)))
"""
    result, stderr = run_python(PATCH + script, image)
    assert (result, stderr.count("are NOT applied")) == (["NeMo RL's own"] * 2, notices)


def test_a_release_whose_gym_sends_no_image_is_known(function):
    Path("nemo/nemo_rl/environments/nemo_gym.py").write_text("async def run_rollouts(): pass")
    done = run("--require", sys.executable, "-c", "import nemo_rl.environments.nemo_gym")
    assert "NeMo RL: patched" in done.stderr


def test_if_gyms_loader_is_renamed_neither_side_gets_changed_pixels(function, image, monkeypatch):
    monkeypatch.setenv("DATAURL_CACHE_MAX_SIDE", "7")
    resolver = Path("nemo/nemo_rl/data/multimodal_utils.py")
    resolver.write_text(resolver.read_text().replace("extract_input_images_", "renamed_"))
    script = f"""
from nemo_rl.environments.nemo_gym import {function} as encode
from nemo_rl.data.multimodal_utils import loaded_for_gym
assert_right(urls_in(encode([row(*paths)])), paths)
assert loaded_for_gym(paths[0]) == "NeMo RL's own"
"""
    assert "NOT applied, because this NeMo RL has no" in run_python(PATCH + script, image)[1]
