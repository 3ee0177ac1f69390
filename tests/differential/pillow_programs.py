"""Generated programs that use Pillow. Usage: pillow_programs.py KIND SEED COUNT."""

import io
import os
import random
import resource
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from outcomes import alarms_lost, likeness, outcome, picture, record
from PIL import Image, ImageFile

Image.init()  # a fork in the middle of Pillow's own imports would hang without us too


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def make_files():
    (turned := Image.Exif())[0x0112] = 6
    first, second = picture(1, (320, 260)), picture(2, (320, 260))
    files = {
        "PNG": saved(first, "PNG", compress_level=1),
        "another PNG": saved(second, "PNG", compress_level=1),
        "palette": saved(first.convert("P"), "PNG", transparency=bytes(range(200))),
        "alpha": saved(picture(3, (300, 300), "RGBA"), "PNG", compress_level=1),
        "JPEG": saved(first, "JPEG", exif=turned),
        "grey JPEG": saved(second.convert("L"), "JPEG", progressive=True),
        "WebP": saved(first, "WEBP", quality=95, method=0),
        "APNG": saved(first, "PNG", save_all=True, append_images=[second], compress_level=1),
        "MPO": saved(first, "MPO", save_all=True, append_images=[second]),
    }
    files["cut JPEG"] = files["JPEG"][:-2000]
    files["damaged PNG"] = files["PNG"][:9000] + bytes(500) + files["PNG"][9500:]
    return files


def draw_step(draw):
    size = draw.choice([(280, 280), (100, 60), (400, 300)])
    options = draw.choice([(), (1,), (0,), (3, (5, 5, 200, 200)), (2, None, 2.0), (99,)])
    mode = draw.choice(["RGB", "L", None])
    steps = {
        "draft": lambda image: image.draft(mode, (160, 130)),
        "load": lambda image: image.load() and None,
        "resize": lambda image: image.resize(size, *options),
        "resize and spoil": lambda image: image.resize(size).paste(0, (0, 0, 9, 9)),
        "thumbnail": lambda image: image.thumbnail(size),
        "seek": lambda image: image.seek(1),
        "rewind": lambda image: image.seek(0),
        "edit": lambda image: image.paste(7, (1, 1, 3, 3)),
        "write a pixel": lambda image: image.load().__setitem__((0, 0), 9),
        "convert": lambda image: image.convert("RGB"),
        "exif": lambda image: dict(image.getexif()),
        "close": lambda image: image.close(),
    }
    name = draw.choice([*steps, "load", "resize", "resize"])
    return f"{name} {size} {options} {mode}", steps[name]


def state_of(image, file):
    """It loads nothing."""
    tiles = [tile.codec_name for tile in image.tile]
    return sorted(vars(image)), image.mode, image.size, tiles, file.closed or file.tell()


def sequence(files, draw):
    """A name, and a function that opens one of the files and takes some steps with it."""
    name, is_a_path = draw.choice(list(files)), draw.random() < 0.5
    steps = [draw_step(draw) for _ in range(draw.randint(1, 4))]

    def run(observe):
        image = Image.open(name if is_a_path else io.BytesIO(files[name]))
        file, seen = image.fp, []
        for _, step in steps:
            seen += [observe(lambda step=step: step(image)), state_of(image, file)]
        return *seen, observe(lambda: image)

    return f"{name} {is_a_path} {[each for each, _ in steps]}", run


def with_warnings(call):
    return outcome(call)[1]


def without_warnings(call):
    """Python cannot record the warnings of one thread apart from another's."""
    try:
        return likeness(call())
    except Exception as error:
        return type(error).__name__


def sequences(files, draw, count):
    for _ in range(count):
        ImageFile.LOAD_TRUNCATED_IMAGES = draw.random() < 0.2
        name, run = sequence(files, draw)
        if draw.random() < 0.2:  # a file is rewritten under its name
            files["PNG"], files["another PNG"] = files["another PNG"], files["PNG"]
            write_all(files)
        record(name, [run(with_warnings) for _ in range(3)])


def threads(files, draw, count):
    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(count):
            name, run = sequence(files, draw)
            record(name, list(pool.map(run, [without_warnings] * 6)))


def forks(files, draw, count):
    """One thread decodes and resizes, while another forks workers that do the same."""
    is_over, has_begun = threading.Event(), threading.Event()

    def work():
        return [likeness(Image.open(name).resize((280, 280))) for name in ("PNG", "JPEG", "WebP")]

    def keep_working():
        while not is_over.is_set():
            has_begun.set()
            work()

    (thread := threading.Thread(target=keep_working)).start()
    has_begun.wait()
    workers = []
    for _ in range(count):
        is_over.wait(draw.uniform(0, 0.01))
        reading, writing = os.pipe()
        if not (worker := os.fork()):
            signal.alarm(15)
            os.write(writing, repr([work(), work()]).encode())
            os._exit(0)
        os.close(writing)
        workers.append((worker, reading))
    is_over.set()
    thread.join()
    for number, (worker, reading) in enumerate(workers):
        record(f"worker {number}", [os.waitpid(worker, 0)[1], os.read(reading, 1 << 16).decode()])


def alarms(files, draw, count):
    for name in ("PNG", "JPEG", "WebP"):

        def work(name=name):
            return Image.open(io.BytesIO(files[name])).resize((280, 280))

        record(f"alarms that are lost, {name}", alarms_lost(work, count, draw.random()))
        record(f"after the alarms, {name}", [with_warnings(work) for _ in range(2)])


def memory(files, draw, count):
    """A job that fits its limit with little to spare, so that no copy of its image would."""
    side = 8000
    if not os.fork():
        Image.new("L", (side, side)).convert("RGB").save("large.jpg")
        os._exit(0)
    os.wait()
    for _ in range(count):
        with Image.open("large.jpg") as image:
            image.load()
        del image
    limit = int(os.environ["SLURM_MEM_PER_NODE"])
    record(
        "stays within its limit", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < limit << 10
    )


def write_all(files):
    for name, data in files.items():
        Path(name).write_bytes(data)


if __name__ == "__main__":
    kind, seed, count = sys.argv[1:]
    write_all(files := make_files())
    globals()[kind](files, random.Random(seed), int(count))
