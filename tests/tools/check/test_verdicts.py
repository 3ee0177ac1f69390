"""`check` without a processor: which rows are bad, and what it writes and says."""

import json
import os
import subprocess
from pathlib import Path

import datasets
import pytest
from PIL import Image

from dataurl_cache.tools.workers.jobs import SMALL_INPUT
from support import asking, command, jsonl, make_images, noise, oriented, saved

GOOD = asking("<image>What?", images=["good.png"])
TRANSPOSED = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"
FILES = {
    "good.png": saved(noise(size=(40, 40))),
    "rotated.jpg": saved(noise(size=(40, 30)), "JPEG", exif=oriented(6)),
    "transparent.png": saved(noise(size=(40, 40), mode="RGBA")),
    "deep.png": saved(Image.new("I;16", (40, 40), 9999)),
    "animated.gif": saved(noise(), "GIF", save_all=True, append_images=[noise(1)]),
    "exif.png": saved(noise(), exif=b"Exif\0\0no TIFF header"),
    "exif.webp": saved(noise(), "WEBP", exif=b"Exif\0\0no TIFF header"),
    "exif.jpg": saved(noise(), "JPEG", exif=b"Exif\0\0no TIFF header"),
    "short exif.png": saved(noise(), exif=TRANSPOSED[:20]),
    "cut.jpg": saved(noise(size=(200, 200)), "JPEG")[:-2000],
    "cut.png": saved(noise(size=(200, 200)))[:-2000],
    "page.png": b"<html>",
    "empty.png": b"",
}


@pytest.fixture(autouse=True)
def files():
    for name, data in FILES.items():
        Path(name).write_bytes(data)


def check(cli, rows, *flags, code):
    Path("d.jsonl").write_text(jsonl(rows))
    return cli.json("check", "d.jsonl", *flags, code=code)


def bad_lines(report):
    return [each["line"] for each in report["bad_rows"]]


def trainer_can_load(name):
    try:
        datasets.Image().decode_example({"path": name, "bytes": None}).convert("RGB")
    except Exception:
        return False
    return True


@pytest.mark.filterwarnings("ignore")
def test_an_image_is_bad_exactly_if_datasets_fails_on_it(cli):
    names = [*FILES, "gone.png"]
    report = check(cli, [{"image": name} for name in names], code=1)
    bad = [names[line - 1] for line in bad_lines(report)]
    assert bad == [name for name in names if not trainer_can_load(name)]
    assert {"exif.png", "cut.jpg", "gone.png"} <= set(bad)


BAD_ROWS = {
    "null": (asking("<image>", images=[None]), "empty or null"),
    "empty": (asking("<image>", images=[""]), "empty or null"),
    "too many": (asking("<image><image>", images=["good.png"]), "more <image> placeholders"),
    "too few": (asking("<image>", images=["good.png"] * 2), "fewer <image> placeholders"),
    "none": (asking("What?", images=["good.png"]), "no <image> placeholder"),
    "no image": (asking("<image>", images=[]), "more <image> placeholders"),
    "no video": (asking("<video>", videos=[]), "more <video> placeholders"),
    "exif": (asking("<image>", images=["exif.png"]), "EXIF"),
    "base64": (asking("<image>", images=["data:image/png;base64,AAAA"]), "cannot identify"),
    "frames": (asking("<video>", videos=["good.png", "good.png"]), "opened as a video"),
}


@pytest.mark.parametrize("name", BAD_ROWS)
@pytest.mark.parametrize("place", [0, 2])
def test_each_row_goes_to_one_of_the_two_files(cli, name, place):
    bad, cause = BAD_ROWS[name]
    rows = [GOOD, GOOD]
    rows.insert(place, bad)
    report = check(cli, rows, "--good-rows", "good.jsonl", "--bad-rows", "bad.jsonl", code=1)
    assert (report["rows"], report["good"], report["bad"]) == (3, 2, 1)
    assert Path("good.jsonl").read_text() == jsonl([GOOD, GOOD])
    line = json.loads(Path("bad.jsonl").read_text())
    assert (line["file"], line["line"], line["row"]) == ("d.jsonl", place + 1, bad)
    assert cause in line["causes"][0]


@pytest.mark.parametrize("name", BAD_ROWS)
def test_warm_leaves_the_same_rows_out_when_it_is_strict(cli, name):
    Path("d.jsonl").write_text(jsonl([GOOD, BAD_ROWS[name][0]]))
    cli("warm", "d.jsonl", "--strict", "--good-rows", "good.jsonl", code=1)
    assert Path("good.jsonl").read_text() == jsonl([GOOD])


def test_a_bad_file_makes_every_row_that_names_it_bad(cli):
    rows = [{"image": name} for name in ("cut.jpg", "good.png", "cut.jpg")]
    assert bad_lines(check(cli, rows, code=1)) == [1, 3]


def test_a_line_that_is_no_json_is_one_bad_row(cli):
    Path("d.jsonl").write_text(f"{jsonl([GOOD])}{{oops\n{jsonl([GOOD])}")
    report = cli.json("check", "d.jsonl", "--good-rows", "good.jsonl", code=1)
    assert (report["good"], bad_lines(report)) == (2, [2])


def test_what_trains_is_only_a_remark_with_advice_that_holds_for_every_trainer(cli):
    rows = [{"image": name} for name in ("rotated.jpg", "transparent.png", "deep.png")]
    remarks = check(cli, rows, code=0)["remarks"]
    assert [each["rows"] for each in remarks] == [1, 1, 1]
    assert all("dataurl-cache inline" in each["advice"] for each in remarks)


def test_the_files_of_one_missing_folder_are_one_finding(cli):
    rows = [{"image": f"gone/{number % 3}/{number}.png"} for number in range(40)]
    [cause] = check(cli, [GOOD | {"messages": []}, *rows], code=1)["causes"]
    assert (cause["cause"], cause["rows"]) == (f"the folder {Path.cwd()}/gone is missing", 40)
    assert [each["line"] for each in cause["examples"]] == [2, 3, 4]
    text = cli("check", "d.jsonl", code=1)
    assert len(text.splitlines()) == 5
    assert "41 rows: 1 good, 40 bad" in text


def test_it_says_when_a_root_would_find_the_files(cli):
    make_images("data/images", 1)
    [name] = os.listdir("data/images")
    Path("data/d.jsonl").write_text(jsonl([{"image": f"images/{name}"}]))
    assert "try --root data" in cli("check", "data/d.jsonl", code=1)
    cli("check", "data/d.jsonl", "--root", "data")


def test_frames_directly_in_videos_are_to_be_nested(cli):
    Path("d.jsonl").write_text(jsonl([asking("<video>", videos=["good.png"] * 2)]))
    for text in (cli("check", "d.jsonl", code=1), cli("warm", "d.jsonl", code=None)):
        assert "nest the frames" in text
        assert "--field" not in text


def test_it_touches_no_cache_and_says_nothing_of_urls(cli, cache_dir):
    Path("d.jsonl").write_text(jsonl([GOOD]))
    text = cli("check", "d.jsonl")
    assert not cache_dir.exists()
    assert "URL" not in text and "PNG" not in text


def test_nothing_is_passed_over_in_silence(cli):
    rows = [{"image": "http://127.0.0.1:9/a.png"}, {"image": "good.png", "hint": "cut.jpg"}]
    report = check(cli, rows, code=0)
    assert report["unchecked_images"] == 1
    assert report["remarks"][0]["advice"] == "try --field hint"
    assert bad_lines(check(cli, rows, "--field", "hint", code=1)) == [2]


def test_rows_of_text_alone_are_good_but_a_file_of_no_rows_is_not(cli):
    assert check(cli, [asking("What?")], code=0)["good"] == 1
    check(cli, [], code=1)


def test_a_table_keeps_its_form_and_its_bad_rows_are_described(cli):
    cells = [{"bytes": FILES[name], "path": None} for name in ("good.png", "exif.png")]
    table = datasets.Dataset.from_dict({"image": cells})
    table.cast_column("image", datasets.Image()).to_parquet("d.parquet")
    cli("check", "d.parquet", "--good-rows", "good.parquet", "--bad-rows", "bad.jsonl", code=1)
    [good] = datasets.Dataset.from_parquet("good.parquet", cache_dir="hf")
    assert good["image"].size == (40, 40)
    size = len(FILES["exif.png"])
    assert json.loads(Path("bad.jsonl").read_text())["row"]["image"]["bytes"] == f"<{size:,} bytes>"


@pytest.mark.parametrize(
    "flags",
    [
        ["--bad-rows", "d.jsonl"],
        ["--bad-rows", "out.parquet"],
        ["--bad-rows", "out.jsonl", "--good-rows", "out.jsonl"],
        ["--max-tokens", "9"],
    ],
)
def test_flags_that_would_lose_something_are_refused(cli, flags):
    Path("d.jsonl").write_text(jsonl([GOOD]))
    cli("check", "d.jsonl", *flags, code=2)
    assert Path("d.jsonl").read_text() == jsonl([GOOD])


def test_from_a_pipe_a_row_that_proves_bad_too_late_is_not_passed_off_as_good(cli):
    rows = jsonl([BAD_ROWS["none"][0], GOOD])
    report = cli.json("check", "-", "--good-rows", "good.jsonl", input=rows, code=1)
    assert (report["good"], bad_lines(report)) == (1, [1])
    assert not Path("good.jsonl").exists()


def test_worker_processes_give_the_same_verdicts():
    paths = [*map(str, make_images("images", SMALL_INPUT + 40, side=28)), "exif.png"]
    Path("d.jsonl").write_text(jsonl({"image": path} for path in paths))
    done = subprocess.run(command("check", "d.jsonl", "--jobs", "2", "--json"), capture_output=True)
    assert (done.returncode, done.stderr) == (1, b"")
    assert bad_lines(json.loads(done.stdout)) == [len(paths)]


def test_inline_says_that_coordinates_stay_when_it_resizes(cli):
    Path("d.jsonl").write_text(jsonl([GOOD]))
    assert "boxes" in cli("inline", "d.jsonl", "-o", "small.jsonl", "--max-side", 30)
    assert "boxes" not in cli("inline", "d.jsonl", "-o", "same.jsonl")
