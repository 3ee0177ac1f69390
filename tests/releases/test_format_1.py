"""A cache that a release wrote opens whole."""

import base64
import os
import shutil

from dataurl_cache import Encoder
from dataurl_cache._settings import Settings
from dataurl_cache._sources.stamps import stamp_of
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.keys import source_name
from support import TESTS, counts, fresh_run, pixels


def test_a_cache_of_format_version_1_opens_whole(store, cache_dir, cli, warnings):
    """The stored caches are never to be made again: they stand for those that users have."""
    shutil.copytree(TESTS / "data" / "v1" / store, cache_dir)
    images = sorted((TESTS / "data" / "v1").glob("*.png"))
    assert cli.json("verify") == {"checked": 4, "damaged": 0, "unchecked": 0, "problems": []}
    listed = [(each["source"], each["width"], each["notes"]) for each in cli.json("ls")]
    assert listed == [
        ("/data/large.png", 96, []),
        ("/data/small.png", 24, ["transparency", "tiny"]),
    ]
    assert (cli.json("info")["store"], cli.json("info")["max_bytes"]) == (store, 1 << 30)
    assert fresh_run(images) == {"content_hits": 2}
    assert not any(warning.startswith("cache ") for warning in warnings())


def test_references_and_a_ledger_of_release_0_3_open_whole(store, cache_dir, cli):
    shutil.copytree(TESTS / "data" / "v1" / f"{store}-with-references", cache_dir)
    large, small = sorted((TESTS / "data" / "v1").glob("*.png"))
    assert cli.json("verify") == {"checked": 9, "damaged": 0, "unchecked": 0, "problems": []}
    assert Directory(str(cache_dir)).open(store, read_only=True).usage().total == 32103
    with Encoder(send="reference") as encoder:
        url = "data:image/png;base64," + base64.b64encode(small.read_bytes()).decode()
        references = encoder.encode_many([large, small, url])
        encoder.to_messages({"prompt": "?", "image": small})
        assert counts(encoder) == {"content_hits": 3, "disk_hits": 1}
    assert [pixels(each[7:]) for each in references] == list(map(pixels, (large, small, small)))
    assert cli.json("info")["references"] == 3


def test_the_keys_of_format_version_1():
    status = os.stat_result((0, 4, 0, 0, 0, 0, 2, 0, 0, 0), {"st_mtime_ns": 1, "st_ctime_ns": 3})
    assert stamp_of(status) == "a69c5becc9d785158c8c211883ed0d67"
    assert source_name("/data/small.png") == "s2e0c8bceba298425f14eef9365dccd2d"


def test_a_setting_without_effect_leaves_the_released_recipe_its_name():
    name = Settings.load(quality=5, optimize="encode", max_side=0).recipe.names().own
    assert name.removesuffix(" jpeg=ijg") == "version=1 format=png pixels=stored max_pixels=0"


def test_a_released_note_of_the_usage_is_still_counted(cache_dir):
    shutil.copytree(TESTS / "data" / "v1" / "files", cache_dir)
    (cache_dir / "v1/files/usage").write_text("[39000, 534]")
    assert Directory(str(cache_dir)).open("files", read_only=True).usage() == (39534, True, False)
