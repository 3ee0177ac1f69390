"""Remote sources, against a real S3 server (moto's) and a web server, both on loopback."""

import gzip
import json
import pickle
import threading
import time
from email.utils import formatdate
from pathlib import Path

import boto3
import pytest
from moto.server import ThreadedMotoServer

from dataurl_cache import Encoder
from dataurl_cache._sources import base, clients
from dataurl_cache._sources.client_errors import time_in
from support import counts, jsonl, noise, pixels, row, run_python, saved, tree, urls_in
from support.venvs import make_venv, run
from support.web_server import web_server

OLD, NEW = (saved(noise(seed), "BMP") for seed in (1, 2))  # of one length


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The pauses between tries, which take no time."""
    monkeypatch.setattr(clients, "sleep", (pauses := []).append)
    return pauses


@pytest.fixture
def web():
    with web_server() as server:
        yield server


@pytest.fixture(scope="module")
def moto():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield "http://127.0.0.1:{1}".format(*server.get_host_and_port())
    server.stop()


@pytest.fixture
def s3(moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    client = boto3.client("s3")
    client.create_bucket(Bucket="bucket")
    return client


class Remote:
    """Objects at `root`, in any of the three kinds of store."""

    def __init__(self, scheme, request, monkeypatch):
        monkeypatch.setenv("DATAURL_CACHE_FETCH", scheme)
        self.scheme = scheme
        if scheme == "s3":
            self.s3 = request.getfixturevalue("s3")
        else:
            self.web = request.getfixturevalue("web")
            self.web.files["/storage/v1/b/bucket/o"] = b"{}"
            monkeypatch.setenv("STORAGE_EMULATOR_HOST", self.web.url)
            monkeypatch.setenv("GOOGLE_FOR_A_NEW_CLIENT", self.web.url)
        self.root = f"{self.web.url}/bucket" if scheme == "http" else f"{scheme}://bucket"
        self._folder = "/bucket" if scheme == "http" else "/storage/v1/b/bucket/o"

    def put(self, key, data):
        if self.scheme == "s3":
            self.s3.put_object(Bucket="bucket", Key=key, Body=data)
        else:
            self.web.files[f"{self._folder}/{key}"] = data
        return f"{self.root}/{key}"

    def delete(self, key):
        if self.scheme == "s3":
            self.s3.delete_object(Bucket="bucket", Key=key)
        else:
            del self.web.files[f"{self._folder}/{key}"]


@pytest.fixture(params=["s3", "gs", "http"])
def remote(request, monkeypatch):
    return Remote(request.param, request, monkeypatch)


def fresh(url, **settings):
    with Encoder(**settings) as encoder:
        return pixels(encoder.encode(url)), counts(encoder)


def test_it_hits_until_the_object_changes(remote):
    url = remote.put("a b.bmp", OLD)
    with Encoder() as encoder:
        assert pixels(encoder.encode(url)) == pixels(encoder.decode(url)) == pixels(OLD)
        assert fresh(url) == (pixels(OLD), {"disk_hits": 1})
        remote.put("a b.bmp", NEW)
        assert pixels(encoder.encode(url)) == pixels(NEW)
        assert counts(encoder) == {"encoded": 2, "memory_hits": 1}
        remote.delete("a b.bmp")
        with pytest.raises(FileNotFoundError) as raised:
            encoder.encode(url)
    assert url in str(pickle.loads(pickle.dumps(raised.value)))


def test_a_remote_root_and_every_verb(remote, cli):
    urls = [remote.put(f"images/{key}", saved(noise(n))) for n, key in enumerate("abc")]
    Path("d.jsonl").write_text(jsonl([{"images": ["a", "./b"]}, {"image": urls[2]}]))
    root = ("--root", f"{remote.root}/images/")
    assert cli.json("warm", "d.jsonl", *root)["encoded"] == 3
    assert fresh("a", root=root[1]) == (pixels(noise(0)), {"disk_hits": 1})
    cli("inline", "d.jsonl", "-o", "out.jsonl", *root)
    assert Path("out.jsonl").read_text().count("data:image/png") == 3
    assert cli.json("show", "a", *root)["state"] == "fresh"
    assert cli.json("verify", "--deep") == {
        "checked": 6,
        "damaged": 0,
        "unchecked": 0,
        "problems": [],
    }

    remote.put("images/b", NEW)
    remote.delete("images/c")
    assert [each["state"] for each in cli.json("ls")] == ["fresh", "changed", "missing"]
    assert cli.json("show", urls[2])["state"] == "missing"
    assert cli.json("prune", "--fetch", "")["removed"] == 0
    assert cli.json("prune")["removed"] == 1


def test_an_object_out_of_reach_is_not_taken_for_deleted(s3, web, cli, monkeypatch):
    monkeypatch.setenv("DATAURL_CACHE_FETCH", "s3,http")
    s3.put_object(Bucket="bucket", Key="far.bmp", Body=OLD)
    web.files["/a.bmp"] = NEW
    cli("warm", "-", input=f"s3://bucket/far.bmp\n{web.url}/a.bmp\n{web.url}/a.bmp?token=1\n")
    # A wrong endpoint lacks the bucket too, and a server that is down or refuses knows nothing.
    for endpoint, status in ((web.url, 404), ("http://127.0.0.1:9", 503), (web.url, 403)):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        web.faults[:] = [lambda h, s=status: h.answer(s if "bucket" in h.path else 403)] * 99
        assert cli.json("prune")["removed"] == 0
        assert {each["state"] for each in cli.json("ls")} == {"unchecked"}
        assert cli.json("verify", "--deep")["unchecked"] == 3


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_a_first_miss_is_one_download_and_a_hit_one_request_for_metadata(web, scheme, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    web.files["/bucket/a"] = OLD
    url = f"{web.url}/bucket/a" if scheme == "http" else "s3://bucket/a"
    with Encoder(fetch=scheme) as first, Encoder(fetch=scheme) as second:
        for encoder in (first, first, second):
            encoder.encode(url)
    assert [method for method, _ in web.requests] == ["GET", "HEAD", "HEAD"]


@pytest.mark.parametrize(
    "headers",
    [
        dict,
        lambda: {"ETag": 'W/"1"'},
        lambda: {"Last-Modified": formatdate(0)},
        lambda: {"ETag": '"made-from-the-time"', "Last-Modified": formatdate(time.time() + 10)},
    ],
    ids=["none", "weak", "a time", "a new file's"],
)
def test_without_a_validator_to_trust_it_is_downloaded_each_time(web, headers):
    web.headers = lambda data: headers()
    with Encoder(fetch="http") as encoder:
        for data in (OLD, OLD, NEW):
            web.files["/a"] = data
            assert pixels(encoder.encode(f"{web.url}/a")) == pixels(data)
        assert counts(encoder) == {"encoded": 2, "content_hits": 1}


def test_one_etag_at_two_addresses_is_not_one_image(web):
    web.headers = lambda data: {"ETag": '"1"'}
    web.files |= {"/a?id=1": OLD, "/a?id=2": NEW}
    with Encoder(fetch="http") as encoder:
        for query, data in (("id=1", OLD), ("id=2", NEW)):
            assert pixels(encoder.encode(f"{web.url}/a?{query}")) == pixels(data)
            web.files["/latest"] = f"/a?{query}"
            assert pixels(encoder.encode(f"{web.url}/latest")) == pixels(data)


def test_downloads_overlap(web):
    together = threading.Barrier(8)
    web.files["/a"] = OLD
    web.faults[:] = [lambda handler: (together.wait(30), handler.answer(200, OLD))] * 16
    with Encoder(fetch="http") as encoder:
        assert len(set(encoder.encode_many(f"{web.url}/{n}" for n in range(8)))) == 1
    assert not together.broken


def cut_off(handler):
    handler.answer(200, OLD[:100], {"Content-Length": len(OLD)})
    handler.close_connection = True


def silent(handler):
    threading.Event().wait(1)
    handler.close_connection = True


@pytest.mark.parametrize("fault", [500, 502, cut_off, silent])
@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_a_passing_failure_is_tried_three_times(web, scheme, fault, monkeypatch):
    monkeypatch.setattr(clients, "SILENCE", 0.4 if fault is silent else 15)
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    web.files["/bucket/a"] = OLD
    url = f"{web.url}/bucket/a" if scheme == "http" else "s3://bucket/a"
    with Encoder(fetch=scheme, check="content") as encoder:
        web.faults[:] = [fault] * 2
        assert pixels(encoder.encode(url)) == pixels(OLD)
        web.faults[:] = [fault] * 9
        with pytest.raises((ConnectionError, TimeoutError), match="bucket/a"):
            encoder.encode(url)


@pytest.mark.parametrize("scheme", ["http", "s3", "gs"])
def test_a_refusal_is_a_permission_error_with_its_url(web, scheme, monkeypatch):
    for name in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"):
        monkeypatch.setenv(name, web.url)
    web.faults[:] = [403] * 9
    url = f"{web.url}/bucket/a" if scheme == "http" else f"{scheme}://bucket/a"
    with pytest.raises(PermissionError, match=url):
        fresh(url, fetch=scheme)
    assert len(web.requests) <= 2


def endless(handler):
    handler.answer(200, headers={"Content-Length": None, "Connection": "close"})
    for _ in range(100_000):
        handler.wfile.write(bytes(1 << 16))
    pytest.fail("the client never hung up")


@pytest.mark.parametrize(
    "answer", [endless, lambda h: h.answer(200, headers={"Content-Length": 1 << 40})]
)
def test_the_limit_holds_while_it_streams(web, answer, monkeypatch):
    monkeypatch.setattr(base, "MAX_SOURCE_BYTES", 1 << 20)
    web.faults[:] = [answer]
    with pytest.raises(OSError, match="over the limit"):
        fresh(f"{web.url}/a", fetch="http", check="content")


@pytest.mark.parametrize("fetch", ["", "gs"])
def test_an_unlisted_scheme_is_never_reached(web, image, cli, fetch, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", "http://127.0.0.1:9")
    web.files["/bucket/a"] = OLD
    plain = f"{web.url}/bucket/a"
    chained = ["s3://bucket/a", f"simplecache::{plain}", f"zip://a::{plain}", f"gs://::{plain}"]
    with Encoder(fetch=fetch) as encoder:
        first, *others = encoder.encode_many([plain, *chained], return_exceptions=True)
    assert first == plain
    assert [type(each) for each in others] == [FileNotFoundError] * 4
    assert "must list s3" in cli("warm", image, "--root", "s3://bucket", code=2)
    assert web.requests == []


@pytest.mark.parametrize("target", ["https://127.0.0.1:9/a", "file:///etc/passwd", "s3://b/a"])
def test_a_redirect_cannot_lead_to_an_unlisted_scheme(web, target):
    web.faults[:] = [lambda handler: handler.answer(302, headers={"Location": target})]
    with pytest.raises(PermissionError, match="redirects to"):
        fresh(f"{web.url}/a", fetch="http,s3")


def test_a_url_that_is_signed_anew_still_hits(s3):
    s3.put_object(Bucket="bucket", Key="signed.bmp", Body=OLD)
    place = {"Bucket": "bucket", "Key": "signed.bmp"}
    for lifetime, route in ((600, "encoded"), (900, "disk_hits")):
        url = s3.generate_presigned_url("get_object", place, lifetime)
        assert fresh(url, fetch="http") == (pixels(OLD), {route: 1})


@pytest.mark.parametrize("fetch", ["", "http,s3"])
def test_secrets_reach_no_log_message_or_record(web, cli, cache_dir, caplog, fetch, monkeypatch):
    caplog.set_level("DEBUG", "dataurl_cache")
    monkeypatch.setenv("DATAURL_CACHE_FETCH", fetch)
    web.files |= {"/good": saved(noise(mode="RGBA")), "/bad": b"junk"}
    host = web.url.removeprefix("http://")
    urls = ["s3://key:SE/CRET@bucket/a", "ftp://me:SECRET@host/a?b=SECRET", "http://me:SECRET@[/a"]
    for place in (f"{host}/good", f"{host}/bad", f"{host}/missing", "127.0.0.1:9/down"):
        urls += [
            f"http://me:SECRET@{place}",
            f"http://{place}#token=SECRET",
            f"http://{place}?X-Amz-Signature=SECRET&t=SECRET",
        ]
    with Encoder() as encoder:
        errors = [
            e for e in encoder.encode_many(urls, return_exceptions=True) if type(e) is not str
        ]
    assert len(errors) == (12 if fetch else 2)
    said = [repr([(e, e.args, e.__cause__, e.__context__) for e in errors]), *map(str, errors)]
    rows = jsonl(row(url) | {"also": f"{url}.png"} for url in urls)
    said += [json.dumps(cli.json("warm", "-", input=rows, code=1)), cli("ls"), cli("verify")]
    said += [cli("show", urls[3], code=None), cli("warm", ".", "--root", urls[0], code=2)]
    assert "CRET" not in " ".join([*said, caplog.text, repr(tree(cache_dir))])


def test_without_the_extra_it_is_named():
    script = (
        "print(json.dumps(str(Encoder(fetch='s3').encode_many(paths, return_exceptions=True))))"
    )
    for missing in ("fsspec", "s3fs"):
        first = f"import sys; sys.modules[{missing!r}] = None"
        assert "dataurl-cache[remote]" in run_python(script, "s3://bucket/a", first=first)[0]


def test_a_forked_child_fetches_too(web):
    web.files["/a"] = OLD
    script = """
        encoder = Encoder(fetch="http")
        url = encoder.encode(paths[0])
        if not (child := os.fork()):
            os._exit(encoder.encode(paths[0]) != url)
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(script, f"{web.url}/a") == (0, "")


@pytest.fixture(params=["http", "s3"])
def served(request, web, monkeypatch):
    """The URL of `OLD`, on a server whose answers the test chooses."""
    monkeypatch.setenv("DATAURL_CACHE_FETCH", request.param)
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    web.files["/bucket/a"] = OLD
    return f"{web.url}/bucket/a" if request.param == "http" else "s3://bucket/a"


@pytest.mark.parametrize("status", [429, 503])
def test_a_server_that_throttles_is_waited_for_up_to_30_seconds(web, served, pauses, status):
    web.faults[:] = [status] * 6
    assert fresh(served)[0] == pixels(OLD)
    assert sum(pauses) > 3
    pauses.clear()
    web.faults[:] = [status] * 99
    with pytest.raises(ConnectionError, match=str(status)):
        fresh(served, check="content")
    assert 20 < sum(pauses) <= 30


def test_retry_after_is_obeyed_unless_it_is_too_long(web, served, pauses, clock):
    def wait(text):
        return lambda handler: handler.answer(429, headers={"Retry-After": text})

    web.faults[:] = [wait("7"), wait(formatdate(clock() + 12, usegmt=True))]
    assert fresh(served)[0] == pixels(OLD)
    assert pauses == [7, pytest.approx(10, abs=2)]
    web.faults[:] = [wait("3600")]
    with pytest.raises(ConnectionError, match="429"):
        fresh(served, check="content")
    assert len(pauses) == 2


def test_a_failing_head_leaves_it_to_the_download(web, served):
    def only_get(handler):
        handler.answer(502) if handler.command == "HEAD" else handler.answer(200, OLD)

    web.faults[:] = [only_get] * 9
    assert fresh(served)[0] == pixels(OLD)


def test_an_object_that_is_stored_gzipped(web, served):
    web.files["/bucket/a"] = gzip.compress(OLD)
    web.headers = lambda data: {"Content-Encoding": "gzip"}
    assert fresh(served)[0] == pixels(OLD)


def test_a_version_of_an_object(s3):
    s3.create_bucket(Bucket="versions")
    s3.put_bucket_versioning(Bucket="versions", VersioningConfiguration={"Status": "Enabled"})
    ids = [
        s3.put_object(Bucket="versions", Key="a#1", Body=data)["VersionId"] for data in (OLD, NEW)
    ]
    for version, data in zip(ids, (OLD, NEW), strict=True):
        for route in ("encoded", "disk_hits"):
            url = f"s3://versions/a#1?versionId={version}"
            assert fresh(url, fetch="s3") == (pixels(data), {route: 1})


def test_under_run_s3fs_is_lent_although_the_trainer_has_its_own_fsspec(s3):
    s3.put_object(Bucket="bucket", Key="lent.bmp", Body=OLD)
    python, site = make_venv("trainer")
    (site / "s3fs").unlink()
    script = "import dataurl_cache; print(dataurl_cache.Encoder().encode('s3://bucket/lent.bmp'))"
    assert pixels(run("--fetch", "s3", python, "-c", script).stdout.strip()) == pixels(OLD)


def test_urls_that_differ_only_in_a_parameter_are_different_images(web, cli):
    web.headers = lambda data: {"ETag": '"the same for all"'}
    web.files |= {f"/photo?sig={seed}": saved(noise(seed)) for seed in (10, 20, 30)}
    rows = jsonl(row(web.url + path) for path in web.files)
    for _ in range(2):
        cli("inline", "-", "-o", "out", "--strict", "--fetch", "http", input=rows)
        urls = urls_in(map(json.loads, Path("out").read_text().splitlines()))
        assert list(map(pixels, urls)) == list(map(pixels, web.files.values()))


def test_a_valid_and_an_expired_link_get_a_verdict_each(web, cli):
    valid, expired = (f"/a?AWSAccessKeyId=me&Expires={when}&Signature=s" for when in (9, 1))
    web.files[valid] = OLD
    rows = jsonl(row(web.url + path) for path in (valid, expired))
    report = cli.json("warm", "-", "--fetch", "http", input=rows, code=1)
    assert (report["encoded"], [each["line"] for each in report["failed"]]) == (1, [2])


def test_a_session_in_the_path_is_not_stored(web, cache_dir):
    web.files["/a;jsessionid=SECRET"] = OLD
    assert fresh(f"{web.url}/a;jsessionid=SECRET", fetch="http")[0] == pixels(OLD)
    assert "CRET" not in repr(tree(cache_dir))


def test_a_date_without_a_zone_is_in_utc(monkeypatch):
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("TZ", "EST5")
        time.tzset()
        seconds = time_in("Thu Jan  1 00:01:00 1970")
    time.tzset()
    assert seconds == 60


def test_a_redirect_with_a_space_is_followed(web):
    web.files |= {"/a": "/my photos/a%2Bb?x=c d", "/my%20photos/a%2Bb?x=c%20d": OLD}
    assert fresh(f"{web.url}/a", fetch="http")[0] == pixels(OLD)


def test_s3_gets_as_many_connections_as_there_are_workers(web, monkeypatch):
    together = threading.Barrier(16)
    web.faults = [lambda handler: (together.wait(10), handler.answer(404))] * 16
    monkeypatch.setenv("AWS_ENDPOINT_URL", web.url)
    with Encoder(fetch="s3", workers=16) as encoder:
        encoder.encode_many([f"s3://bucket/{n}" for n in range(16)], return_exceptions=True)
    assert (len(web.requests), together.broken) == (16, False)


def test_a_bucket_that_the_requester_pays_for_says_so(web, monkeypatch):
    answer = json.dumps({"error": {"code": 400, "message": "Bucket is a requester pays bucket"}})
    web.faults = [lambda handler: handler.answer(400, answer.encode())]
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", web.url)
    with pytest.raises(PermissionError, match="requester_pays"):
        fresh("gs://bucket/a", fetch="gs")
