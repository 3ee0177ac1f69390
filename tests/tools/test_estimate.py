import itertools
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from dataurl_cache.tools import estimate
from support import jsonl, make_images, photo


@pytest.fixture
def mixed():
    """Many icons and JPEGs, and a few large photos that take a good part of the cache."""
    paths = make_images("images", 150, 8)
    for number in range(90):
        paths.append(f"images/{number}.{'png' if number < 6 else 'jpg'}")
        photo((400 + number, 300) if number < 6 else (40 + number, 60)).save(paths[-1])
    Path("d.jsonl").write_text(jsonl({"images": paths[n : n + 2]} for n in range(0, 240, 2)))


def test_the_projected_size_is_within_a_fifth_and_nothing_is_written(cli, mixed, cache_dir):
    results = [cli.json("estimate", "d.jsonl", "--seed", seed) for seed in range(5)]
    assert not cache_dir.exists()
    assert results[0]["sources"] == 240
    for number, choice in list(enumerate(results[0]["choices"]))[1:]:
        cli("warm", "d.jsonl", "--cache-dir", number, *choice["flags"].split())
        real = cli.json("info", "--cache-dir", number)["bytes"]
        assert [each["choices"][number]["cache_bytes"] for each in results] == pytest.approx(
            [real] * 5, rel=0.2
        )
        assert choice["request_bytes"] == pytest.approx(real / 120, rel=0.3)


def test_it_ends_with_the_flags_and_a_limit_if_one_is_needed(cli, monkeypatch):
    os.mkdir("in")
    photo((900, 600)).save("in/a.jpg")
    Path("in/bad.png").write_text("<html>")
    assert "--max-size" not in cli("estimate", "in")
    monkeypatch.setattr(estimate, "DEFAULT_MAX_SIZE", 1000)
    lines = cli("estimate", "in").splitlines()
    assert "bad.png: cannot identify" in lines[0]
    assert "--format auto" in lines[-1]
    assert lines[-2].endswith("--format auto --send reference --max-size 1GiB")


def test_without_an_image_it_says_where_it_looked(cli):
    assert "no image references" in cli("estimate", "-", input='{"a": 1}\n', code=1)


def choice(flags, encode_ms, decode_ms):
    return estimate.Choice(flags, 0, encode_ms, decode_ms, 0)


@pytest.mark.parametrize(
    ("times", "quickest"),
    [
        ([(10, 10), (1, 10), (50, 5), (500, 1)], 2),
        ([(10, 10), (1, 10), (10, 9.5), (500, 1)], 0),
        ([(10, 10), (1, 2), (1, 2), (1, 2)], 1),
    ],
)
def test_it_advises_the_plainest_flags_that_are_nearly_the_quickest(times, quickest):
    choices = [choice(number, *each) for number, each in enumerate(times)]
    assert estimate._quickest_inline(choices).flags == quickest


def test_each_time_stands_in_its_own_column_and_decides_the_advice(cli, image, monkeypatch):
    decodes = 5, 5, 2, 5, 5  # in ms: the baseline's, and then each recipe's
    clock = itertools.accumulate(each / 1000 for ms in decodes for each in (0, 3, ms))
    monkeypatch.setattr(estimate, "time", SimpleNamespace(thread_time=lambda: next(clock)))
    result = cli.json("estimate", image)
    times = [(each["encode_ms"], each["decode_ms"]) for each in result["choices"]]
    assert (times, result["flags"]) == ([(3, ms) for ms in decodes], "--format auto")


def test_a_limit_has_a_quarter_to_spare_and_references_need_less(cli, image, monkeypatch):
    monkeypatch.setattr(estimate, "RECORD_OVERHEAD", 100 << 30)
    result = cli.json("estimate", image)
    assert result["flags"].endswith("--max-size 126GiB")
    assert result["reference_flags"].endswith("--max-size 94GiB")
