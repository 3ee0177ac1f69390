"""A dataset as a unit: `warm --dry-run`, `info DATASET` and `prune --dataset`."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import fresh_run, jsonl, make_images, noise, saved, tree

pytestmark = pytest.mark.usefixtures("store")


@pytest.fixture
def embedded():
    pq.write_table(
        pa.table({"image": [saved(noise(seed)) for seed in range(100, 105)]}), "d.parquet"
    )
    return "d.parquet"


def test_a_dry_run_says_what_would_hit_and_stores_nothing(cli, cache_dir, clock):
    paths = make_images("images", 6)
    assert "6 sources: 0 would hit (0%), 6 would be encoded" in cli("warm", "images", "--dry-run")
    assert not cache_dir.exists()
    fresh_run(paths[:4])
    noise(9).save(paths[0])
    shutil.copy(paths[1], "images/copy.png")
    before = tree(cache_dir)
    clock.advance(days=2)
    found = cli.json("warm", "images", "--dry-run")
    assert found == {"sources": 7, "would_hit": 4, "would_encode": 3, "failed": []}
    assert cli.json("warm", "images", "--dry-run", "--format", "auto")["would_hit"] == 0
    assert len(cli.json("warm", "-", "--dry-run", input="gone.png", code=1)["failed"]) == 1
    assert tree(cache_dir) == before
    assert cli.json("warm", "images")["encoded"] == 3


@pytest.mark.parametrize("send", ["inline", "reference"])
def test_info_sizes_a_dataset_under_all_settings(cli, embedded, send):
    cli("warm", embedded, "--send", send)
    cli("warm", embedded, "--max-side", 9)
    whole = cli.json("info")["bytes"]
    make_images("images", 3)
    cli("warm", "images")
    part = cli.json("info", embedded)
    assert (part["sources"], part["would_hit"], part["entries"]) == (5, 5, 10)
    assert part["bytes"] == pytest.approx(whole, rel=0.02)
    assert "max_side=9" in cli("info", embedded)
    *_, total, pathless = cli("ls", "--limit", 2).splitlines()
    assert total.startswith("2 of 3 sources, ")
    assert pathless.startswith("Entries with no path: 10, ")


def test_prune_drops_a_dataset_but_not_what_another_source_names(cli, embedded):
    paths, others = make_images("images", 4), make_images("others", 2, first=3)
    Path("d.jsonl").write_text(jsonl({"photo": path} for path in paths))
    cli("warm", "images", "others", embedded)
    noise(9).save(paths[0])
    flags = "--dataset", "d.jsonl", "--field", "photo", "--dataset", embedded
    assert cli.json("prune", *flags, "--dry-run") == cli.json("prune", *flags)
    assert [cli.json("info")[name] for name in ("sources", "entries")] == [2, 2]
    assert fresh_run(others) == {"disk_hits": 2}


def test_prune_drops_a_folder_that_is_gone_and_not_its_neighbour(cli):
    make_images("staged", 2)
    make_images("staged again", 3)
    cli("warm", "staged", "staged again")
    shutil.rmtree("staged")
    assert "Removed 2 records" in cli("prune", "--dataset", "staged")
    assert fresh_run(sorted(Path("staged again").iterdir())) == {"disk_hits": 3}


def test_a_datasets_references_go_once_no_request_can_name_them(cli, clock):
    for folder, first in (("old", 0), ("in use", 5)):
        clock.advance(days=2)
        make_images(folder, 2, first=first)
        cli("warm", folder, "--send", "reference")
    assert "must stay until" in cli("prune", "--dataset", "old", "--dataset", "in use")
    assert [cli.json("info")[name] for name in ("entries", "references")] == [0, 2]


def test_a_dataset_that_cannot_be_read_removes_nothing(cli, image):
    cli("warm", image)
    assert "nothing was removed" in cli(
        "prune", "--dataset", "-", input='{"image": "image.png"}\n{cut', code=1
    )
    assert fresh_run([image]) == {"disk_hits": 1}


def test_show_says_that_a_copy_would_not_be_encoded(cli, image):
    assert cli.json("show", image)["would_encode"]
    cli("warm", image)
    shown = cli.json("show", shutil.copy(image, "copy.png"))
    assert (shown["state"], shown["would_encode"]) == ("fresh", False)
