"""A real FUSE mount of a local folder, on which every operation takes 2 ms longer.

The kernel keeps names and attributes for a second, as it does on most network filesystems.
"""

import ctypes.util
import multiprocessing
import os
import subprocess
import time
from contextlib import contextmanager

DELAY = 0.002


def _serve(folder, point, operations):
    if ctypes.util.find_library("fuse3"):  # version 2 moves only 128 KiB in an operation
        os.environ["FUSE_LIBRARY_NAME"] = "fuse3"
    import mfusepy

    def slowly(action):
        def operation(self, path, *arguments):
            with operations.get_lock():
                operations.value += 1
            time.sleep(DELAY)
            return action(f"{folder}{path}" if path else None, *arguments) or 0

        return operation

    def fields(status, prefix):
        return {name: getattr(status, name) for name in dir(status) if name.startswith(prefix)}

    def attributes(path, handle=None):
        status = os.fstat(handle) if handle else os.lstat(path)
        times = {f"st_{each}time": getattr(status, f"st_{each}time_ns") for each in "amc"}
        return fields(status, ("st_mode", "st_nlink", "st_size", "st_ino", "st_uid")) | times

    class Slow(mfusepy.Operations):
        use_ns = True
        getattr = slowly(attributes)
        statfs = slowly(lambda path: fields(os.statvfs(path), "f_"))
        readdir = slowly(lambda path, handle: [".", "..", *os.listdir(path)])
        mkdir = slowly(os.mkdir)
        unlink = slowly(os.unlink)
        rename = slowly(lambda path, new: os.rename(path, f"{folder}{new}"))
        utimens = slowly(lambda path, times=None: os.utime(path, ns=times))
        open = slowly(os.open)
        create = slowly(lambda path, mode, *_: os.open(path, os.O_WRONLY | os.O_CREAT, mode))
        write = slowly(lambda path, data, offset, handle: os.pwrite(handle, data, offset))
        release = slowly(lambda path, handle: os.close(handle))
        _read = slowly(lambda path, size, offset, handle: [os.pread(handle, size, offset)])

        def read(self, *arguments):
            return self._read(*arguments)[0]

    options = {"big_writes": True} if mfusepy.fuse_version_major == 2 else {}
    mfusepy.FUSE(Slow(), str(point), foreground=True, **options)


@contextmanager
def slow_mount(folder, point):
    """Yields the count of the operations that have reached the server."""
    spawn = multiprocessing.get_context("spawn")
    operations = spawn.Value("q")
    point.mkdir(exist_ok=True)
    server = spawn.Process(target=_serve, args=(folder, point, operations))
    server.start()
    try:
        while not os.path.ismount(point):
            if not server.is_alive():
                raise OSError("a FUSE filesystem cannot be mounted here")
            time.sleep(0.05)
        yield operations
    finally:
        subprocess.run(["fusermount", "-uz", point], capture_output=True)
        server.join(5)
        server.kill()
