"""A store that stops answering. The system tests hang a real mount."""

import threading

import pytest

from dataurl_cache import Encoder
from dataurl_cache.cache import guard
from dataurl_cache.cache.errors import ErrorLog
from dataurl_cache.cache.guard import Guard, Unanswered
from dataurl_cache.cache.stores.files import FileStore
from dataurl_cache.cache.stores.shards import Shards
from support import assert_right, fresh_run, make_images, run_python, until, until_it_hits


@pytest.fixture
def answer():
    yield (answer := threading.Event())
    answer.set()


@pytest.fixture
def hasty(tmp_path):
    yield (hasty := Guard(lambda: FileStore(str(tmp_path)), str(tmp_path), 0.1, ErrorLog("")))
    hasty.close()


def test_a_hung_store_costs_one_wait_and_comes_back(store, answer, monkeypatch, warnings):
    paths = make_images("images", 20, 128)
    fresh_run(paths)
    reads, read = [], Shards.read
    monkeypatch.setattr(
        Shards, "read", lambda *given: reads.append(1) or (answer.wait() and read(*given))
    )
    with Encoder(memory_size=0, timeout=0.3) as encoder:
        assert_right(encoder.encode_many(paths), paths)
        reads.clear()
        assert_right(encoder.encode_many(paths), paths)
        encoder.close()
        assert (reads, encoder.stats.encoded) == ([], 40)
        answer.set()
        until_it_hits(encoder, paths[0])
    [warning] = warnings()
    assert "has not answered for 0.3 seconds" in warning


def test_a_store_that_answers_only_slowly_stays_out_of_use(hasty, answer, monkeypatch):
    trials = threading.Semaphore(0)
    monkeypatch.setattr(guard, "_seconds_to_answer", lambda directory: trials.release() or 0.05)
    with pytest.raises(Unanswered):
        hasty.ask(lambda store: answer.wait())
    answer.set()
    for _ in range(3):
        assert trials.acquire(timeout=30)
        with pytest.raises(Unanswered):
            hasty.ask(pytest.fail)


def test_one_stuck_call_is_given_up_although_others_are_answered(hasty, answer):
    def keep_asking():
        with pytest.raises(Unanswered):
            until(lambda: hasty.usage() is None)

    (others := threading.Thread(target=keep_asking)).start()
    with pytest.raises(Unanswered):
        hasty.ask(lambda store: answer.wait())
    others.join()


def test_a_thread_stuck_in_a_database_holds_up_neither_a_fork_nor_another_cache():
    script = """
        import threading
        encoder, answer = Encoder("stuck", timeout=1), threading.Event()
        encoder.encode(paths[0])
        import diskcache
        get = diskcache.Cache.get
        diskcache.Cache.get = lambda *given, **more: (get(*given, **more), answer.wait())[0]
        assert_right(encoder.encode_many(paths), paths)
        diskcache.Cache.get = get
        assert fresh_run(paths, cache_dir="healthy") == {"encoded": 8}
        if not (child := os.fork()):
            assert_right(encoder.encode_many(paths), paths)
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
    """
    paths = make_images("images", 8)
    stderr = run_python(script, *paths)[1]
    assert "has not answered" in stderr
    assert "it was hung when this process was forked" in stderr
    assert fresh_run(paths, cache_dir="stuck") == {"disk_hits": 1, "encoded": 7}
