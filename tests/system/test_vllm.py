"""The plugin, on a stand-in. The benchmark of the real path checks it on vLLM itself."""

import subprocess
import sys
import textwrap

import pytest
from PIL import Image

from dataurl_cache import Encoder
from support import TESTS, make_images
from support.venvs import run
from support.vllm_stand_in import write_vllm

START = """
import asyncio, os, pytest
from support import *
from vllm.multimodal import media, processing
from vllm.plugins import load_general_plugins

load_general_plugins(), load_general_plugins()
first, second = (Path(path).absolute() for path in ("images/0000.png", "images/0001.png"))
url = "data:image/png;base64," + base64.b64encode(first.read_bytes()).decode()
get = lambda *given, **more: asyncio.run(media.fetch(*given, **more))
process = processing.BaseMultiModalProcessor().process
"""
TWICE = """
    for _ in range(2):
        process([1], [get(url)])
    print(len(media.decodes), len(processing.runs))
"""


@pytest.fixture(autouse=True)
def vllm(cache_dir, tmp_path, monkeypatch):
    write_vllm("site")
    make_images("images", 2)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}/site:{TESTS}")


def serve(script, *flags):
    return run(*flags, "--", sys.executable, "-c", START + textwrap.dedent(script))


def test_requests_share_one_decode_and_one_run_and_can_change_nothing_of_anothers():
    serve("""
        async def together():
            urls = [url, first.as_uri()] * 8
            return await asyncio.gather(*(media.fetch(each, os.getcwd()) for each in urls))

        hashes = []
        for image in asyncio.run(together()):
            assert pixels(image.media) == pixels(first)
            result = process([1, 2], [image])
            assert result["prompt_token_ids"] == [1, 2, 0]
            assert result["mm_kwargs"]["image"].pop()["pixels"].data.tobytes() == pixels(first)[1]
            hashes += result["mm_hashes"]["image"]
            result["prompt_token_ids"].append(9)
            image.media.paste("red", (0, 0, 9, 9))
        assert (len(media.decodes), len(processing.runs), len(set(hashes))) == (1, 1, 16)
    """)


def test_what_would_give_another_result_is_not_shared():
    serve("""
        a, b, red = get(url), get(second.as_uri(), os.getcwd()), get(url)
        red.media.paste("red", (0, 0, 9, 9))
        for prompt, images in ([1], [a]), ([2], [a]), ([1], [a, b]), ([1], [b, a]), ([1], [red]):
            process(prompt, images)
        process([1], [a], scale=2)
        processing.BaseMultiModalProcessor().process([1], [a])
        for _ in range(2):
            process([1], [a], {"audio": None})
            get(url, kind=media.AudioMediaIO)
        assert (len(processing.runs), len(media.decodes)) == (9, 4)
        assert get(url, image_mode="L").media.mode == "L"

        processing.BaseMultiModalProcessor.cache = "vLLM's own"
        process([1], [a])
        assert len(processing.runs) == 10

        from dataurl_cache.tools.run.programs.vllm import decodes
        decodes.digest_of = decodes.hint_of_bytes = lambda data: "a collision"
        for path in (first, second):
            assert pixels(get(path.as_uri(), os.getcwd()).media) == pixels(path)
    """)


def test_vllms_checks_run_on_a_hit_and_neither_a_failure_nor_an_old_file_is_served():
    serve("""
        class Budget:
            def charge(self, size):
                raise MemoryError(size)

        with pytest.raises(MemoryError):
            get(url, decoded_budget=Budget())
        get(first.as_uri(), os.getcwd())
        with pytest.raises(MemoryError, match="1024"):
            get(url, decoded_budget=Budget())
        with pytest.raises(PermissionError):
            get(first.as_uri())
        first.write_bytes(second.read_bytes())
        assert pixels(get(first.as_uri(), os.getcwd()).media) == pixels(second)
    """)


@pytest.mark.parametrize("send", ["inline", "reference"])
def test_only_when_asked_it_may_read_the_references_and_nothing_beside_them(send, cache_dir):
    reference = Encoder(send="reference").encode("images/0000.png")
    script = f"""
        for each in {reference!r}, "{cache_dir.as_uri()}/v1/images/../../../images/0000.png":
            try:
                print(pixels(get(each).media) == pixels(first))
            except PermissionError:
                print("refused")
    """
    expected = ["True" if send == "reference" else "refused", "refused"]
    assert serve(script, "--send", send).stdout.split() == expected


def test_decoded_pixels_count_towards_the_limit():
    Image.new("RGB", (200, 200)).save("images/0000.png")
    assert serve(TWICE, "--memory-size", "110kB").stdout == "2 2\n"
    assert serve(TWICE, "--memory-size", "150kB").stdout == "2 1\n"


def test_a_request_is_charged_and_counted_on_a_hit_too():
    done = serve("""
        class Budget:
            charge = print

        for _ in range(2):
            get(url, decoded_budget=Budget())
    """)
    assert done.stdout == "1024\n1024\n"
    assert "2 images" in done.stderr


@pytest.mark.parametrize("shape", ["0.27", "0.32", "unknown"])
def test_a_version_is_known_by_what_it_has(shape):
    write_vllm("site", shape)
    done = serve(TWICE)
    assert done.stdout == ("1 2\n" if shape == "unknown" else "1 1\n")
    assert done.stderr.count("vLLM's processor is NOT patched") == (shape == "unknown")


def test_a_model_that_makes_its_own_hashes_is_left_alone():
    serve("""
        processing.BaseMultiModalProcessor.hashes_of = lambda *given: len(processing.runs)
        assert [process([1], [get(url)])["mm_hashes"] for _ in range(3)] == [1, 2, 3]
    """)


@pytest.mark.parametrize(
    "broken",
    ["decodes._Decoded.view", "connector.install", "processor._copy_of"],
)
def test_an_error_of_ours_fails_no_request(broken):
    done = serve(f"""
        from dataurl_cache.tools.run.programs.vllm import connector, decodes, processor
        {broken} = None
        for _ in range(2):
            [item] = process([1], [get(url)])["mm_kwargs"]["image"]
            assert item["pixels"].data.tobytes() == pixels(first)[1]
    """)
    assert done.stderr.count("our patch of vLLM failed") == 1


def test_long_prompts_count_towards_the_limit():
    script = """
        import tracemalloc
        image = get(url)
        tracemalloc.start()
        for number in range(100):
            process([*range(300, 3000), number], [image])
            processing.runs.clear()
        assert tracemalloc.get_traced_memory()[0] < 1.2e6
    """
    serve(script, "--memory-size", "1MB")


def test_merely_installed_or_turned_off_it_changes_nothing(monkeypatch):
    script = START + textwrap.dedent(TWICE)
    assert subprocess.check_output([sys.executable, "-c", script]) == b"2 2\n"
    monkeypatch.setenv("DATAURL_CACHE_DISABLE", "vllm")
    assert serve(TWICE).stdout == "2 2\n"


def test_another_integration_that_fails_leaves_this_one_on(tmp_path):
    (tmp_path / "site/nemo_rl").mkdir()
    (tmp_path / "site/nemo_rl/__init__.py").touch()
    done = run(sys.executable, "-c", "import nemo_rl" + START + textwrap.dedent(TWICE))
    assert "NeMo RL is NOT patched" in done.stderr
    assert done.stdout == "1 1\n"


def test_images_that_come_decoded_are_known_by_their_content():
    serve("""
        held = lambda seed: media.MediaWithBytes(noise(seed), b"")
        for seed in (1, 1, 2, 1):
            [item] = process([1], [held(seed)])["mm_kwargs"]["image"]
            assert item["pixels"].data.tobytes() == noise(seed).tobytes()
        assert len(processing.runs) == 2
    """)


def test_results_on_a_gpu_are_never_held():
    done = serve("""
        class OnAGpu(np.ndarray):
            is_cpu = False

        processing.np = type("numpy", (), {"asarray": lambda image: np.asarray(image).view(OnAGpu)})
        for _ in range(3):
            process([1], [get(url)])
        assert len(processing.runs) == 3
    """)
    assert "2 of them could not be shared, because the results are on a GPU" in done.stderr


def test_requests_share_a_videos_decode_unless_the_loader_is_not_vllms():
    serve("""
        class Mine(media.VideoLoader):
            pass

        theirs = media.VideoLoader
        for loader, frames in [(theirs, 2)] * 3 + [(theirs, 3), (Mine, 2)] * 2:
            video, facts = get(url, kind=media.VideoMediaIO, loader=loader, num_frames=frames)
            assert (video.tobytes(), facts) == (first.read_bytes()[:frames], {"indices": [0]})
            video[:] = facts["indices"][0] = 9
        assert len(media.decodes) == 4
    """)
