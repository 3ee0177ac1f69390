"""TSV and CSV with a header."""

import base64
import csv
import gzip
import json
import shutil
from pathlib import Path

import pandas
import pytest

from dataurl_cache.tools.datasets import rows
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


def inlined(cli, name, data, *flags):
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    cli("inline", name, "-o", "out.jsonl", "--strict", *flags)
    return list(map(json.loads, Path("out.jsonl").read_text().splitlines()))


RAW = ['"Exit', "a", '"Stop" is written where?', '12"', '"Stop"', " two  spaces", "007", '"a, b"']


@pytest.mark.parametrize("columns", [("image", "text"), ("text", "image"), ("id", "text", "image")])
@pytest.mark.parametrize("first", range(5))
def test_a_tsv_that_quotes_nothing(cli, image, columns, first):
    texts = RAW[first:]
    lines = [
        columns,
        *(
            [{"text": text}.get(name, "image.png" if name == "image" else "1") for name in columns]
            for text in texts
        ),
    ]
    data = "".join("\t".join(cells) + "\n" for cells in lines)
    assert [each["text"] for each in inlined(cli, "d.tsv", data)] == texts


@pytest.mark.parametrize("columns", [["image", "text"], ["text", "image"]])
@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_a_table_that_pandas_wrote(cli, image, columns, delimiter, quoting):
    texts = [*RAW, "two\r\nlines", "a\tb", 'three\n\n"lines"', "", "é"]
    table = pandas.DataFrame({"text": texts, "image": "image.png"})[columns]
    data = table.to_csv(sep=delimiter, quoting=quoting, index=False)
    assert [each["text"] for each in inlined(cli, "d.csv", data)] == texts


def test_spaces_after_the_delimiter_are_padding_only_if_the_header_has_them(cli, image):
    assert inlined(cli, "d.csv", 'image, text\nimage.png, "a, b"\n')[0]["text"] == "a, b"


def test_a_number_in_a_column_of_images_is_a_file_or_stays_text(cli, image):
    shutil.copy(image, "000123")
    [only] = inlined(cli, "d.csv", "index,image\n1,000123\n")
    assert pixels(only["image"]) == pixels(image)
    assert inlined(cli, "d.csv", f"file_name,image\n007,{ONE}\n")[0]["file_name"] == "007"


def test_an_empty_image_cell_is_reported_unless_another_column_has_the_image(cli, image):
    report = cli.json("warm", "-", input="id,image,image_path\n1,,image.png\n2,,\n")
    assert (report["sources"], [each["line"] for each in report["skipped"]]) == (1, [3])


def test_an_image_cell_may_name_the_index_of_any_row_that_has_an_image(cli):
    data = f"index\timage\timage_path\nval_0\tval_1\t0.jpg\nval_1\t{ONE}\t1.jpg\n"
    assert [each["image"][:5] for each in inlined(cli, "d.tsv", data)] == ["val_1", "data:"]
    [failure] = cli.json("warm", "-", input=data + "2\t77\t2.jpg\n", code=1)["failed"]
    assert (failure["line"], "77 is neither a file nor the index" in failure["error"]) == (4, True)


@pytest.mark.parametrize("name", ["d.tsv", "no ending"])
def test_a_tsv_with_no_header(cli, name):
    safe = TWO.replace("/", "_").replace("+", "-")
    first, second = inlined(cli, name, f"007\t{ONE}\n8\t{safe}\n")
    assert (first["column_1"], pixels(second["image"])) == ("007", pixels(base64.b64decode(TWO)))


def test_inline_refuses_text_that_is_not_utf8(cli, image):
    Path("d.csv").write_bytes("image,text\nimage.png,café\n".encode("cp1252"))
    cli("warm", "d.csv", "--strict")
    assert "line 2 of the input is not UTF-8" in cli("inline", "d.csv", "-o", "out.jsonl", code=1)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("image,a\nimage.png,1,2\n", "it has 3 cells"),
        ("image,image\nimage.png,image.png\n", "names image twice"),
        ('image,a\nimage.png,"' + "a long cell\n" * 999 + '"\n', "over the limit"),
    ],
)
def test_a_bad_table_gives_one_failure(cli, image, text, error, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROW", 2000)
    [failure] = cli.json("warm", "-", input=text, code=1)["failed"]
    assert error in failure["error"]
