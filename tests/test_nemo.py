"""`patch_nemo_rl`, against a stand-in, under real Ray."""

import logging

import pytest

from dataurl_cache import encode_images_in_examples, patch_nemo_rl
from nemo_stand_in import GENERATIONS, ROLLOUT, write_stand_in
from support import assert_right, make_images, row, run_python


@pytest.fixture(params=GENERATIONS)
def function(request, tmp_path, monkeypatch):
    write_stand_in("nemo", request.param)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "nemo"))
    return request.param


def test_the_drivers_patch_reaches_the_actor(function, cli):
    paths = make_images("images", 3)
    script = "import dataurl_cache; dataurl_cache.patch_nemo_rl()" + ROLLOUT
    assert_right(run_python(script, *paths)[0], paths * 2)
    assert cli.json("info")["entries"] == 3


def test_importing_patches_nothing_and_patching_does_both_names(function):
    names = [f"{GENERATIONS[function]}.{function}", f"nemo_rl.environments.nemo_gym.{function}"]
    script = f"""
        import dataurl_cache, nemo_rl.environments.nemo_gym
        def are_ours():
            return [each is dataurl_cache.{function} for each in ({", ".join(names)})]
        print(json.dumps([are_ours(), dataurl_cache.patch_nemo_rl(), are_ours()]))
    """
    assert run_python(script)[0] == [[False, False], names, [True, True]]


def test_it_raises_if_nothing_was_patched():
    with pytest.raises(RuntimeError, match=r"nothing was patched.*No module named 'nemo_rl'"):
        patch_nemo_rl()


def test_one_line_at_first_use_names_the_directory(image, cache_dir, caplog):
    caplog.set_level(logging.INFO, "dataurl_cache")
    for _ in range(2):
        encode_images_in_examples([row(image)])
    assert caplog.messages == [f"caching data URLs in {cache_dir} (diskcache store)"]
