"""TSV and CSV with a header."""

import base64
import gzip
import json
from pathlib import Path

import pytest

from support import noise, pixels, saved

ONE, TWO = (
    base64.b64encode(saved(noise(n), kind)).decode() for n, kind in ((1, "PNG"), (2, "JPEG"))
)
VLMEVALKIT = (
    "index\tquestion\timage\n"
    f'1\t"Two\nlines, =1+1 and ""quotes"""\t{ONE}\n'
    f"007\t\t['{ONE}', '{TWO}']\n"
    "3\tthe picture of row 1\t1\n"
)


@pytest.mark.parametrize("name", ["d.tsv", "no ending"])
@pytest.mark.parametrize(
    "save",
    [str.encode, lambda t: t.encode("utf-16"), lambda t: gzip.compress(t.encode("utf-8-sig"))],
)
def test_base64_in_a_column(cli, name, save):
    Path(name).write_bytes(save(VLMEVALKIT))
    assert cli.json("inline", name, "-o", "out.jsonl", "--strict")["encoded"] == 2
    first, second, third = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert (first["question"], second["index"]) == ('Two\nlines, =1+1 and "quotes"', "007")
    assert pixels(second["image"][1]) == pixels(base64.b64decode(TWO))
    assert third["image"] == 1


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("title", ["", "My data\n\n"])
@pytest.mark.parametrize("column", ["image", "image_path", "Image 1", "file_name"])
def test_paths_in_a_column(cli, image, delimiter, title, column):
    text = f"{title}id,{column}\n1,image.png\n,\n2,gone.png\n3\n".replace(",", delimiter)
    report = cli.json("warm", "-", input=text, code=1)
    shift = title.count("\n")
    assert (report["encoded"], report["skipped"]) == (1, [])
    assert [each["line"] - shift for each in report["failed"]] == [4, 5]


def test_a_quote_that_never_closes_is_an_error_and_not_one_long_cell(cli, image):
    Path("d.csv").write_text('image,text\nimage.png,"open\nimage.png,more\n')
    assert "not valid CSV" in cli("inline", "d.csv", "-o", "out.jsonl", "--skip-bad", code=1)


def test_a_list_of_paths_is_no_table_whatever_its_name_and_its_commas(cli):
    noise().save("image,1.png")
    Path("d.csv").write_text("image,1.png\n")
    assert cli.json("warm", "d.csv")["encoded"] == 1


def test_in_a_folder_it_is_reported_only_if_it_holds_images(cli, image):
    Path("d.tsv").write_text(VLMEVALKIT)
    Path("labels.csv").write_text("file_name,label\nimage.png,cat\n")
    assert [each["where"] for each in cli.json("warm", ".")["skipped"]] == ["d.tsv"]
