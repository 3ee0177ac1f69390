"""A URL's name holds no secret, and is another's only if both lead to one object."""

import json
import os
from pathlib import Path

import pytest

from dataurl_cache._sources.urls import without_secrets
from support import jsonl, noise, row

V4 = "{0}-Algorithm=a&{0}-Credential=@&{0}-Date=@&{0}-Expires=9&{0}-SignedHeaders=h&{0}-Signature=@"


def names(url):
    return {without_secrets(url.replace("@", value, url.count("=@") or 1)) for value in "12"}


@pytest.mark.parametrize(
    "query",
    [
        V4.format("X-Amz") + "&X-Amz-Security-Token=@",
        V4.format("X-Goog"),
        "AWSAccessKeyId=@&Expires=@&Signature=@",
        "GoogleAccessId=@&Expires=@&Signature=@",
        "Policy=@&Signature=@&Key-Pair-Id=@",
        "sv=2024&sr=b&sp=r&se=@&sig=@",
    ],
)
def test_only_a_providers_whole_signature_is_left_out_of_the_name(query):
    assert len(names(f"https://host/a?{query}")) == 1
    assert len(names(f"https://host/a?{query}&versionId=@")) == 2
    assert len(names(f"https://host/a?{query.partition('&')[2]}")) == 2


@pytest.mark.parametrize(
    "url", ["h/a?sig=@", "h/a?signature=@&se=1", "h/a;jsessionid=@", "h/a;s=@/b", "me:@@h/a"]
)
def test_anything_else_may_choose_the_object(url):
    assert len(names(f"https://{url}")) == 2


TIDY = [
    "https://me:SECRET@127.0.0.1:9/a.png",
    "https://127.0.0.1:9/a.png?token=SECRET",
    "https://127.0.0.1:9/a.png?SECRET",
    "https://127.0.0.1:9/a.png#SECRET",
    "s3://key:SE/CRET@bucket/a.png",
    "https://127.0.0.1:9/a.png;jsessionid=SECRET",
]
UNTIDY = {
    "space": " {}".format,
    "quotes": '"{}"'.format,
    "brackets": "<{}>".format,
    "Path": lambda url: str(Path(url)),
    "chain": "simplecache::{}".format,
    "joined": lambda url: os.path.join("images", url),
    "long": lambda url: f" {url}{'x' * 5000}",
}


@pytest.mark.parametrize("spoil", UNTIDY.values(), ids=UNTIDY)
def test_an_untidy_url_shows_no_secret(spoil, encoder, cli, caplog):
    urls = [*map(spoil, TIDY), "me:SECRET@host/a.png", "host/a.png?token=SECRET"]
    labelled = [{"bytes": b"junk", "path": url} for url in urls]
    errors = encoder.encode_many([*urls, *labelled], return_exceptions=True)
    assert all(isinstance(each, OSError) for each in errors)
    keyed = [{"by_url": {url: "a.png"}} for url in [*urls, *TIDY]]
    encoder.encode_rows(keyed)
    rows = jsonl([*map(row, urls), *keyed])
    report = cli.json("warm", "-", input=rows, code=1)
    assert report["skipped_total"] == len(keyed)
    said = [*map(repr, errors), *map(str, errors), caplog.text, json.dumps(report)]
    said += [cli("warm", "-", input=rows, code=1), cli("warm", urls[0], code=2)]
    said += [cli("show", url) for url in urls]
    assert [line for text in said for line in text.splitlines() if "CRET" in line] == []


def test_a_file_that_is_named_like_a_url_keeps_its_name(cli):
    noise(mode="RGBA").save("a?b=c.png")
    assert cli.json("warm", "a?b=c.png")["notes"][0]["source"] == "a?b=c.png"
