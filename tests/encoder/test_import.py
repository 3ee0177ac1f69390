import subprocess
import sys

from support import run_python


def test_importing_loads_nothing_of_the_command_and_touches_no_cache(cache_dir):
    script = "print(json.dumps([name.partition('.')[0] for name in sys.modules]))"
    loaded = set(run_python(script)[0])
    assert "dataurl_cache" in loaded
    assert not loaded & {"typer", "rich", "ray", "diskcache", "pillow_heif", "pyarrow", "fsspec"}
    assert not cache_dir.exists()


def test_on_windows_the_import_says_that_it_is_unsupported():
    script = "import os; del os.register_at_fork; import dataurl_cache"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ImportError: dataurl-cache does not support Windows" in done.stderr
