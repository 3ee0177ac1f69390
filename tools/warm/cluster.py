"""`warm --ray`: workers read the images and write the store; the driver sees only outcomes."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dataurl_cache._settings import Settings
from dataurl_cache.cache.directory import Directory
from dataurl_cache.cache.errors import CLEAR, CacheError
from dataurl_cache.tools.warm.tasks import Task, warm_in_worker
from dataurl_cache.tools.workers.batching import BatchExecutor

_PROBE_TIMEOUT = 120


def _can_write_beside(token: str) -> bool:
    return os.path.exists(token) and os.access(os.path.dirname(token), os.W_OK)


@contextmanager
def ray_executor(task: Task) -> Iterator[BatchExecutor]:
    with _connected():
        known = ray.nodes()  # type: ignore[no-untyped-call, unused-ignore]
        nodes = [node for node in known if node["Alive"] and node["Resources"].get("CPU")]
        if not nodes:
            raise OSError("the Ray cluster has no node with a CPU")
        _prove_shared(task.settings, nodes)
        # Ray would retry for ever a task that it has killed for memory, unless it may retry none.
        worker = ray.remote(max_retries=0, scheduling_strategy="SPREAD")(warm_in_worker)
        cpus = sum(int(node["Resources"]["CPU"]) for node in nodes)
        yield BatchExecutor(lambda batch: worker.remote(task, batch).future(), 2 + 3 * cpus)


@contextmanager
def _connected() -> Iterator[None]:
    """Connect as `ray.init()` does: to RAY_ADDRESS, to a cluster running here, or to a new one."""
    with redirect_stdout(sys.stderr):  # Ray's news of dead workers must stay out of our JSON
        ray.init(include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
        try:
            yield
        finally:
            ray.shutdown()


def _prove_shared(settings: Settings, nodes: list[dict[str, Any]]) -> None:
    """Make the cache, leave a token in it, and have every node look for the token."""
    directory = Directory(settings.cache_dir)
    directory.create("files", settings.max_size)
    kind = directory.kind() or "files"
    hosts = {node["NodeManagerHostname"] for node in nodes}
    if kind != "files" and hosts != {socket.gethostname()}:
        raise CacheError(
            "a diskcache store cannot be written from several hosts",
            f"use a new directory on a shared filesystem; if this one is shared, {CLEAR}",
        )
    token = Path(directory.root(kind), f"probe-{os.urandom(8).hex()}")
    token.touch()
    try:
        looks = [_look_from(node["NodeID"], token) for node in nodes]
        for node, look in zip(nodes, looks, strict=True):
            where = f"node {node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
            try:
                sees = ray.get(look, timeout=_PROBE_TIMEOUT)
            except RayError as error:
                raise OSError(
                    f"{where} cannot run our tasks: {_last_line(error)}. "
                    "Is dataurl-cache installed there?"
                ) from None
            if not sees:
                raise CacheError(
                    f"{where} does not see the same directory, or cannot write it",
                    "set --cache-dir to a directory on a filesystem that every node mounts",
                )
    finally:
        with suppress(OSError):
            token.unlink()


def _look_from(node_id: str, token: Path) -> Any:
    pinned = NodeAffinitySchedulingStrategy(node_id, soft=False)
    probe: Any = ray.remote(_can_write_beside)
    return probe.options(num_cpus=0, max_retries=0, scheduling_strategy=pinned).remote(str(token))


def _last_line(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2]
