"""One budget for all of a job's processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dataurl_cache import Encoder, _engine
from dataurl_cache.cache import claims, machine, memory_budget
from dataurl_cache.cache.shelves import Shelf
from support import counts, make_images, run_python, start_python, until

MIB = 1 << 20
HOLDER = """
    from dataurl_cache.cache import claims, machine, memory_budget
    from dataurl_cache.cache.shelves import Shelf
    claims.TABLE = paths[0]
    memory_budget._REVIEW_EVERY, memory_budget._WORTH_WATCHING = 0, 1 << 60
    # The job's limit is 400 MiB, and it uses none of that itself.
    held_by = lambda: sum(int(each.read_text() or 0) for each in Path().glob("held*"))
    machine.available_memory = lambda: (400 << 20) - held_by()
    shelf = Shelf(memory := memory_budget.process_memory())
    for line in sys.stdin:
        for _ in range(100):
            shelf.put(object(), 1, 1 << 20)
            Path(f"held{os.getpid()}").write_text(str(memory.held()))
        memory.review()
        Path(f"held{os.getpid()}").write_text(str(memory.held()))
        print(memory.held() >> 20, flush=True)
"""


def turn(process):
    print(file=process.stdin, flush=True)
    return int(process.stdout.readline())


def test_processes_share_a_quarter_evenly_and_one_that_ends_leaves_its_part():
    processes = [start_python(HOLDER, claims.TABLE) for _ in range(3)]
    try:
        assert [turn(each) for each in processes] == [99, 0, 0]
        for _ in range(4):
            held = [turn(each) for each in processes]
            assert sum(held) <= 100
        assert min(held) >= 25
        processes[0].kill()
        os.waitid(os.P_PID, processes[0].pid, os.WEXITED | os.WNOWAIT)  # it stays a zombie
        Path(f"held{processes[0].pid}").unlink()
        assert sum(turn(each) for each in processes[1:] * 2) >= 2 * 90
    finally:
        for each in processes:
            each.kill(), each.communicate()


@pytest.fixture
def spare(monkeypatch):
    spare = [400 * MIB]
    monkeypatch.setattr(
        machine, "available_memory", lambda: spare[0] - memory_budget.process_memory().held()
    )
    return spare


def filled(mebibytes):
    shelf = Shelf(memory_budget.process_memory())
    for number in range(mebibytes):
        shelf.put(number, 1, MIB)
    return shelf


def test_it_gives_way_to_the_job_without_being_called(spare):
    shelf = filled(80)
    assert len(shelf) == 80
    spare[0] = 80 * MIB
    until(lambda: len(shelf) <= 20)


CLAIMANT = """
import sys
from dataurl_cache.cache import claims
claims.TABLE = sys.argv[1]
with (table := claims.ClaimTable()).editing() as rows:
    rows[table.own_byte] = claims.Claim("7", 0, 90 << 20, 90 << 20)
print(flush=True), sys.stdin.read()
"""


@pytest.mark.parametrize("container", [[], ["unshare", "--pid", "--fork"]], ids=str)
def test_a_claim_counts_for_its_own_job_also_from_another_container(spare, container, monkeypatch):
    command = [*container, sys.executable, "-c", CLAIMANT, claims.TABLE]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as claimant:
        if not claimant.stdout.readline() and container:
            pytest.skip("this user cannot make a namespace of process ids")
        for job, expected in ("7", 9), ("8", 50):
            monkeypatch.setenv("SLURM_JOB_ID", job)
            memory_budget.forget_process_memory()
            assert len(filled(50)) == expected


def test_the_table_is_never_written_to_a_file_of_the_jobs(spare):
    filled(1)
    with open("mine", "wb") as file:
        descriptor = os.dup2(file.fileno(), memory_budget.process_memory().table._descriptor)
    assert (len(filled(50)), Path("mine").read_bytes()) == (50, b"")
    os.close(descriptor)


def test_our_thread_alone_never_makes_a_fork_one_among_threads():
    script = """
        import threading
        from dataurl_cache.cache import memory_budget, shelves
        shelves.Shelf(memory := memory_budget.process_memory()).put(1, 1, 20 << 20)
        before = threading.active_count()
        memory.end_only_thread()
        print(json.dumps([before, threading.active_count(), memory.held()]))
    """
    assert run_python(script)[0] == [2, 1, 0]


@pytest.mark.parametrize("table", ["junk", "[1]", None])
def test_a_table_that_is_damaged_or_out_of_reach_stops_nothing(table, spare):
    Path(claims.TABLE).write_text(table) if table else Path(claims.TABLE).symlink_to("/no/where")
    assert len(filled(50)) == 50


def test_a_process_that_is_suspended_with_the_lock_holds_nobody_up(spare):
    script = f"import fcntl; fcntl.lockf(f := open({claims.TABLE!r}, 'w'), 2); print(); input()"
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-uc", script], **pipes) as holder:
        holder.stdout.readline()
        assert len(filled(5)) == 0
        holder.kill()


def test_a_limit_on_the_address_space_counts():
    script = """
        import resource
        from dataurl_cache.cache import machine, memory_budget
        used = machine._own_bytes("VmSize:")
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
        (memory := memory_budget.process_memory()).ask_for(1 << 30)
        print(memory.limit >> 20)
    """
    assert 200 < run_python(script)[0] <= 256


@pytest.mark.parametrize(("memory_size", "hits"), [(None, 2), ("1MB", 4)])
def test_urls_take_a_fixed_amount_unless_a_size_is_set(memory_size, hits, monkeypatch):
    monkeypatch.setattr(_engine, "URL_BYTES", 150_000)
    paths = make_images("images", 4, 128)
    with Encoder(memory_size=memory_size, workers=1) as encoder:
        encoder.encode_many(paths), encoder.encode_many(paths)
        assert counts(encoder)["memory_hits"] == hits
