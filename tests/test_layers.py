"""The layout of the source. `pyproject.toml` has the rules for imports."""

import subprocess
import sysconfig
from collections import Counter

from support import PROJECT


def test_no_layer_imports_from_one_above_it():
    command = [f"{sysconfig.get_path('scripts')}/lint-imports", "--no-cache"]
    done = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_two_source_files_share_a_name():
    files = (
        path for top in ("encoder", "cache", "tools") for path in (PROJECT / top).rglob("*.py")
    )
    names = Counter(path.name for path in files if path.name != "__init__.py")
    assert [name for name, count in names.items() if count > 1] == []
