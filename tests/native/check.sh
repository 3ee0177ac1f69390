#!/usr/bin/env bash
# Builds the C with warnings as errors, and runs its tests under ASan and UBSan, and for aarch64.
# The one argument is a Python that has the extra `test`.
set -euo pipefail
python=$(realpath -s "$1")
cd "$(dirname "$0")/../.."
build=$(mktemp -d)
trap 'rm -r "$build"' EXIT
flags=(-std=c11 -O3 -g -Wall -Wextra -Wconversion -Wno-unused-parameter -Werror -Iencoder/_c)
headers=$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')

gcc "${flags[@]}" -fsanitize=address,undefined -fno-sanitize-recover=all -shared -fPIC \
  -isystem "$headers" encoder/_c/*.c -lm -o "$build/_native.abi3.so"
DATAURL_CACHE_TEST_MODULE=$build/_native.abi3.so ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc \
  LD_PRELOAD=$(gcc -print-file-name=libasan.so) "$python" -m pytest -q tests/native

aarch64-linux-gnu-gcc "${flags[@]}" -static tests/native/driver.c encoder/_c/deflate.c -lm -o "$build/driver"
DATAURL_CACHE_TEST_DRIVER="qemu-aarch64 $build/driver" "$python" -m pytest -q tests/native -k rows
