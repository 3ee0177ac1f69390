"""Many processes, kills, forks, Ctrl-C and exits."""

import signal

import pytest

from support import (
    finish,
    fresh_run,
    make_images,
    mixed_images,
    run_python,
    second_process,
    start_python,
)

pytestmark = pytest.mark.usefixtures("store")


def test_eight_processes_of_eight_threads_on_one_new_directory(cli):
    paths = mixed_images("images", 120)
    script = """
        import random
        random.Random(os.getpid()).shuffle(paths)
        print(1, flush=True)
        input()
        fresh_run(paths)
    """
    processes = [start_python(script, *paths) for _ in range(8)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [finish(process) for process in processes] == [(None, "")] * 8
    assert second_process(paths) == ({"disk_hits": 120}, "")
    assert cli.json("verify")["checked"] == 240


def test_fifty_kills_during_writes(cli, clock, cache_dir):
    script = """
        import signal, threading

        def kill_at_call(number, function):
            calls = iter(range(10**6))
            def call(*arguments):
                if next(calls) == number:
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(*arguments)
            return call

        Encoder()
        for round in range(50):
            batch = paths[round * 4 : round * 4 + 44]
            if not (child := os.fork()):
                # Each round dies in another place, while seven more threads are writing.
                name = ("write", "replace", "utime")[round % 3]
                setattr(os, name, kill_at_call(round % 4, getattr(os, name)))
                Encoder().encode_many(batch)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL
            fresh_run(batch[:4])
    """
    small, large = make_images("images", 120), make_images("images", 120, 128, first=120)
    paths = [path for pair in zip(small, large, strict=True) for path in pair]
    assert run_python(script, *paths) == (None, "")
    fresh_run(paths)
    assert fresh_run(paths) == {"disk_hits": 240}
    assert cli.json("verify", "--deep")["damaged"] == 0
    assert list(cache_dir.glob("v1/*/*/*.tmp"))
    clock.advance(3600)
    cli("prune")
    assert not list(cache_dir.glob("v1/*/*/*.tmp"))


def test_fork_while_the_pool_is_busy():
    paths = mixed_images("images", 240)
    script = """
        from dataurl_cache import default_encoder
        encoder = default_encoder()
        children = []
        for start in range(0, 240, 20):
            busy = encoder.prefetch([row(*paths[start : start + 14])])
            encoder.encode(paths[start])
            if not (child := os.fork()):
                mine = paths[start + 10 : start + 20]
                assert_right(default_encoder().encode_many(mine), mine)
                os._exit(encoder.stats.store_errors)
            children.append(child)
            busy.result()
        print(json.dumps([os.waitpid(child, 0)[1] for child in children]))
    """
    assert run_python(script, *paths) == ([0] * 12, "")
    assert fresh_run(paths) == {"disk_hits": 240}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_encoder_can_be_sent_to_worker_processes(method):
    paths = mixed_images("images")
    script = f"""
        import multiprocessing
        encoder = Encoder("sent")
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            encoder.encode(paths[0])
            assert_right(pool.map(encoder.encode, paths), paths)
    """
    assert run_python(script, *paths) == (None, "")
    assert "encoded" not in fresh_run(paths, cache_dir="sent")


def test_ctrl_c_returns_without_waiting_and_leaves_the_payload_unchanged():
    script = """
        import signal, threading
        from dataurl_cache import _request
        signal.signal(signal.SIGINT, signal.default_int_handler)
        release, render = threading.Event(), _request.render

        def held(*arguments):
            os.write(1, b"1\\n")
            release.wait()
            return render(*arguments)

        _request.render = held
        encoder, examples = Encoder(), [row(*paths)]
        try:
            encoder.encode_examples(examples)
        except KeyboardInterrupt:
            release.set()
            encoder.close()
            print(json.dumps([urls_in(examples) == paths, counts(encoder)]))
    """
    process = start_python(script, *make_images("images", 100))
    for _ in range(8):
        process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert finish(process) == ([True, {"encoded": 8}], "")


def test_a_process_that_never_closes_exits_cleanly(cli):
    paths = mixed_images("images", 400)
    script = """
        encoder = Encoder()
        encoder.encode_many(paths[:10])
        encoder.prefetch([row(*paths)])
    """
    assert run_python(script, *paths) == (None, "")
    assert fresh_run(paths[:10]) == {"disk_hits": 10}
    assert cli.json("verify")["damaged"] == 0


def test_no_database_connection_crosses_a_fork(image):
    script = """
        def open_files():
            links = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))
            return [os.readlink(link) for link in links if os.path.lexists(link)]

        encoder = Encoder("forked", store="diskcache")
        encoder.encode(paths[0])
        assert any(name.endswith("cache.db") for name in open_files())
        if not (child := os.fork()):
            os._exit(sum("cache.db" in name for name in open_files()))
        print(os.waitpid(child, 0)[1])
    """
    assert run_python(script, image) == (0, "")


def test_an_exit_drops_queued_work_and_lets_an_encode_under_way_finish():
    script = """
        import threading
        from dataurl_cache import _request
        started, cancelled, render = threading.Event(), threading.Event(), _request.render

        def held(*arguments):
            started.set()
            cancelled.wait()
            return render(*arguments)

        _request.render = held
        encoder = Encoder(workers=1)
        encoder.prefetch([row(*paths)]).add_done_callback(lambda _: cancelled.set())
        started.wait()
    """
    paths = make_images("images", 3)
    assert run_python(script, *paths) == (None, "")
    assert fresh_run(paths) == {"disk_hits": 1, "encoded": 2}


@pytest.mark.parametrize("call", ["close()", "encode(paths[0])", "stats"])
def test_a_signal_handler_may_use_the_encoder_at_any_line_of_a_call(call):
    script = f"""
        import signal
        encoder = Encoder(workers=2)
        signal.signal(signal.SIGUSR1, lambda *_: encoder.{call})
        seen = set()

        def interrupt_each_line_once(frame, event, argument):
            place = frame.f_code.co_filename, frame.f_lineno
            if frame.f_globals["__name__"].startswith("dataurl_cache") and place not in seen:
                seen.add(place)
                signal.raise_signal(signal.SIGUSR1)
            return interrupt_each_line_once

        encoder.encode(paths[0])
        sys.settrace(interrupt_each_line_once)
        encoder.prefetch([row(*paths)])
        urls = encoder.encode_many(paths)
        encoder.stats, encoder.close()
        sys.settrace(None)
        assert_right(urls, paths)
        print(len(seen))
    """
    lines, stderr = run_python(script, *mixed_images("images"))
    assert (lines > 100, stderr) == (True, "")
