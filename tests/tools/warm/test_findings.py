"""What `warm` says of rows that would break a run, whatever their order."""

import gzip
import itertools
import json
import shutil
import tarfile
from pathlib import Path

import pytest

from dataurl_cache import Encoder
from support import asking, jsonl, make_images, noise, pixels, saved
from support.clips import clip


def test_the_largest_rows_count_an_image_each_time_that_it_comes(cli):
    small, [large] = make_images("images", 1)[0], make_images("images", 1, 40, first=1)
    Path("d").write_text(
        jsonl([{"image": large}, {"images": [small] * 3}, {"images": [large] * 2}])
    )
    report = cli.json("warm", "d")
    size = 2 * len(Encoder().encode(large))
    assert report["largest_row"] == {"bytes": size, "file": "d", "line": 3}
    assert report["most_images"] == {"images": 3, "file": "d", "line": 2}
    assert f"Largest row: {size:,} bytes of URLs (d:3)" in cli("warm", "d")


def test_copies_are_counted_in_a_new_cache_and_in_a_warm_one(cli):
    first, _ = make_images("images", 2)
    for number in range(12):
        shutil.copy(first, f"images/copy {number}.png")
    assert "12 sources only repeat another's bytes" in cli("warm", "images")
    assert cli.json("warm", "images")["copies"] == 12


@pytest.mark.parametrize(
    "holding",
    [
        lambda film: {"video": film},
        lambda film: {"video": [film]},
        lambda film: {"videos": [film]},
        lambda film: asking([{"type": "video_url", "video_url": {"url": film}}]),
    ],
)
def test_a_video_file_that_is_missing_or_empty_is_a_warning(cli, image, holding):
    Path("empty.mp4").touch(), Path("good.mp4").write_bytes(clip())
    films = "good.mp4", "empty.mp4", "gone.mp4", "https://127.0.0.1:9/a.mp4"
    rows = jsonl([{"image": "image.png"}, *map(holding, films)])
    warnings = cli.json("warm", "-", "--strict", input=rows, code=1)["warnings"]
    assert [(each["line"], each["reason"]) for each in warnings] == [
        (3, "a video cannot be loaded: it is empty"),
        (4, "a video is missing"),
    ]


def test_remote_images_that_were_not_checked_are_counted(cli):
    rows = jsonl([{"images": ["http://127.0.0.1:9/a.png"] * 2}])
    assert "2 remote images not checked" in cli("warm", "-", input=rows)


ROWS = {
    "good": asking("<image>", images=["image.png"]),
    "a mark and no column": asking("<image>"),
    "an image and no mark": asking("?", image="image.png"),
    "a video's mark and no video": asking("<video>"),
}


@pytest.mark.parametrize("order", list(itertools.permutations(ROWS))[::3])
def test_no_finding_depends_on_the_order_and_strict_leaves_their_rows_out(cli, image, order):
    Path("d.jsonl").write_text(jsonl(map(ROWS.get, order)))
    for flags in ([], ["--good-rows", "good.jsonl"]):
        warnings = cli.json("warm", "d.jsonl", "--strict", *flags, code=1)["warnings"]
        found = {order[each["line"] - 1]: each["where"] for each in warnings}
        assert found == dict(zip([*ROWS][1:], ["messages", "image", "messages"], strict=True))
    assert Path("good.jsonl").read_text() == jsonl([ROWS["good"]])


def test_from_a_pipe_a_row_that_proves_bad_too_late_is_not_passed_off_as_good(cli, image):
    rows = jsonl([ROWS["an image and no mark"], ROWS["good"]])
    cli("warm", "-", "--strict", "--good-rows", "good.jsonl", input=rows, code=1)
    assert not Path("good.jsonl").exists()


@pytest.mark.parametrize(("marks", "code"), [(1, 0), (2, 1)])
@pytest.mark.parametrize("column", [{"video": ["image.png"] * 2}, {"videos": [["image.png"] * 2]}])
def test_a_list_of_frames_is_one_video(cli, image, column, marks, code):
    cli("warm", "-", "--strict", input=jsonl([asking("<video>" * marks, **column)]), code=code)


def test_the_rows_of_an_array_on_one_line_are_numbered(cli, image):
    Path("d.json").write_text(json.dumps([{"image": name} for name in ("image.png", "a", "b")]))
    assert [each["line"] for each in cli.json("warm", "d.json", code=1)["failed"]] == [2, 3]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "image,file_name\nimage.png,007\n"),
        ("a.csv", "image,file_name\n,image.png\n"),
        ("a.tsv", 'image\tquestion\nimage.png\t"Parse this:\n{""a"": 1}"\n'),
        ("a", jsonl([{"custom_id": "a.png", "body": asking([{"image": "image.png"}])}])),
        ("a", jsonl([{"contents": ["What?", {"file_data": {"file_uri": "image.png"}}]}])),
    ],
)
def test_a_sound_dataset_raises_no_alarm(cli, image, name, text):
    Path(name).write_text(text)
    assert cli.json("warm", name, "--strict")["encoded"] == 1


def test_geminis_bare_parts_become_one_message(encoder, image):
    row = {"contents": [{"text": "What?"}, {"file_data": {"file_uri": "image.png"}}]}
    [message] = encoder.to_messages(row)
    assert pixels(message["content"][1]["image_url"]["url"]) == pixels(image)


def test_a_compressed_image_is_reported_in_a_tar_and_in_a_folder(cli):
    make_images("images", 1)
    Path("images/a.png.gz").write_bytes(gzip.compress(saved(noise())))
    with tarfile.open("a.tar", "w") as tar:
        tar.add("images")
    for name in ("images", "a.tar"):
        [skipped] = cli.json("warm", name, "--strict", code=1)["skipped"]
        assert skipped["where"].endswith("a.png.gz")


@pytest.mark.parametrize(
    "flags", [["--max-image-tokens", 5], ["--processor", "x", "--shard", "0/2"]]
)
def test_tokens_need_a_processor_and_whole_rows(cli, image, flags):
    assert "--processor" in cli("warm", image, *flags, code=2)
