"""A trainer's venv, which has never heard of us."""

import subprocess
import sysconfig
import venv
from pathlib import Path

from support import command

SITE = Path(sysconfig.get_path("purelib"))


LACKED = (
    "dataurl",
    "__editable__",
    "isal",
    "zlib_ng",
    "diskcache",
    "pybase64",
    "typer",
    "sitecust",
)


def make_venv(folder):
    """It has what the tests' own has, Ray and Pillow among it, but for us and some that we need."""
    venv.create(folder, symlinks=True)
    [site] = Path(folder).glob("lib/*/site-packages")
    for package in SITE.iterdir():
        if not package.name.startswith(LACKED):
            (site / package.name).symlink_to(package)
    return str(Path(folder, "bin", "python").absolute()), site


def run(*arguments, code=0, **options):
    done = subprocess.run(command("run", *arguments), capture_output=True, text=True, **options)
    assert done.returncode == code, done.stderr
    return done
