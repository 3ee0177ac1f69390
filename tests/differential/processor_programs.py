"""Generated programs that use the processors of `transformers`.

Usage: processor_programs.py KIND SEED COUNT [FAMILY...]. Without a family it takes every one.
"""

import importlib
import importlib.util
import inspect
import io
import random
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import transformers
from outcomes import alarms_lost, likeness, outcome, picture, record
from PIL import Image

torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None

SIZES = [(96, 64), (96, 64), (64, 80), (700, 260), (40, 3)]
FORMS = ["PIL", "PIL", "PIL", "lazy", "path", "array", "floats", "modes", *["tensor"] * bool(torch)]
FOR_EACH_IMAGE = {
    "header_text": lambda n, size: f"question {n}",
    "boxes": lambda n, size: [[n, n, 20 + n, 30]],
    "segmentation_maps": lambda n, size: picture(n, size, "L").point(lambda value: value % 3),
    "trimaps": lambda n, size: picture(n, size, "L"),
    "prompt_depth": lambda n, size: picture(n, size, "L"),
    "annotations": lambda n, size: {"image_id": n, "annotations": []},
    "task_inputs": lambda n, size: ["semantic", "instance"][n % 2],
}
VALUES = {
    "image_mean": [[0.1, 0.2, 0.3], 0.4],
    "image_std": [[0.5, 0.6, 0.7], 0.3],
    "resample": [0, 2, 3],
    "rescale_factor": [0.01],
    "data_format": ["channels_last"],
    "input_data_format": ["channels_last", "channels_first"],
    "device": ["cpu"],
}


def classes_of(families, pattern="image_processing*.py"):
    """Every processor that can be built with no download and no other package."""
    for path in sorted(Path(transformers.__path__[0]).glob(f"models/*/{pattern}")):
        if families and path.parent.name not in families:
            continue
        name = f"transformers.models.{path.parent.name}.{path.stem}"
        module, _ = outcome(lambda name=name: importlib.import_module(name))
        for kind in list(vars(module).values()) if module else ():
            is_its_own = inspect.isclass(kind) and kind.__module__ == name
            if is_its_own and hasattr(kind, "preprocess") and can_be_built(kind):
                yield kind


def can_be_built(kind):
    try:
        with warnings.catch_warnings(action="ignore"):
            return bool(kind())
    except Exception:
        return False


def option_names(kind):
    names = list(getattr(getattr(kind, "valid_kwargs", None), "__annotations__", ()))
    names += list(inspect.signature(kind.preprocess).parameters)[2:]
    return sorted(set(names) - {"args", "kwargs", "return_tensors"})


def draw_value(draw, processor, name):
    """Another value of the kind that the processor has for that option."""
    usual = getattr(processor, name, None)
    if name in VALUES:
        return draw.choice(VALUES[name])
    if isinstance(usual, bool) or name.startswith(("do_", "return_", "disable_")):
        return not usual
    if isinstance(usual, int):
        return max(usual // 2, 1)
    if hasattr(usual, "items") or hasattr(usual, "height"):
        return {key: max(value // 2, 1) for key, value in dict(usual).items() if value}
    return usual


def in_form(form, number, size):
    image = picture(number, size, ["RGB", "L", "RGBA"][number % 3] if form == "modes" else "RGB")
    if form == "lazy":
        image.save(file := io.BytesIO(), "PNG", compress_level=0)
        return Image.open(file)
    if form == "path":
        image.save(path := f"{number}.png", compress_level=0)
        return path
    if form == "tensor":
        return torch.tensor(np.array(image)).permute(2, 0, 1)
    if form == "floats":
        return np.array(image, np.float32) / 255
    return np.array(image) if form == "array" else image


def draw_batches(draw):
    """Lists of the images' numbers. An agent's calls grow, and a prompt's samples are equal."""
    first = draw.choice([[0] * 4, [0, 0, 1, 1], [0], draw.choices(range(3), k=4)])
    return [first, first, draw.choice([[*first, 2], draw.choices(range(3), k=3), [1]]), first]


def nested(draw, images, nesting):
    if nesting == "each":
        return [[each] for each in images]
    if nesting == "pairs":
        return [images[start : start + 2] for start in range(0, len(images), 2)]
    return images[0] if nesting == "bare" and len(images) == 1 else images


def arrays_in(value):
    if hasattr(value, "values") and not hasattr(value, "shape"):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [array for each in value for array in arrays_in(each)]
    return [value] if getattr(value, "ndim", 0) else []


def fill(array):
    array[...] = 1


def can_grow(array):
    """A `resize_` that is refused leaves a tensor that reads beyond its memory."""
    return not isinstance(array, np.ndarray) and array.untyped_storage().resizable()


def grow(array):
    if not can_grow(array):
        return None
    return array.resize_(2 * array.numel() + 8).fill_(2).shape


def grow_by_cat(array):
    if not can_grow(array):
        return None
    parts = [array.clone(), array.clone()]
    return torch.cat(parts, out=array.resize_(0)).add_(1).shape if array.is_floating_point() else 0


def write_on_threads(array):
    if isinstance(array, np.ndarray) or not array.is_floating_point():
        return
    chunks = array.chunk(4)
    together = threading.Barrier(len(chunks))
    threads = [
        threading.Thread(target=lambda chunk=chunk: (together.wait(), chunk.mul_(2)))
        for chunk in chunks
    ]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()


def then(draw, inputs, result):
    """What a caller does to its inputs and its result, and what it then sees of both."""
    change = draw.choice([fill, grow, grow_by_cat, write_on_threads])
    changed = arrays_in(draw.choice([result, result, inputs]))[:1]
    seen = [outcome(lambda each=each: change(each))[1] for each in changed]
    return seen, likeness(result), likeness(arrays_in(inputs))


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)
    if torch:
        torch.manual_seed(seed)


def program(draw, kind, is_plain):
    """A plain program uses the processor as trainers do. Any other may have unusual input."""
    processor, names = kind(), option_names(kind)
    form = "PIL" if is_plain else draw.choice(FORMS)
    sizes = draw.choices(SIZES[:-1] if is_plain else SIZES, k=3)
    nesting = draw.choice(["flat", "flat", "each", "each", "pairs", "bare"])
    options = {"return_tensors": draw.choice(["pt" if torch else "np"] * 2 + ["np", None])}
    for name in () if is_plain else draw.sample(names, min(len(names), draw.randint(0, 2))):
        options[name] = draw_value(draw, processor, name)
    per_image = [name for name in names if name in FOR_EACH_IMAGE]
    if not is_plain and draw.random() < 0.3:
        per_image.clear()
    if "header_text" in per_image:
        processor.is_vqa = True
        options["font_path"] = find_font()
    threads = draw.choice([1, 2])
    if torch:
        torch.set_num_threads(threads)
    for turn, numbers in enumerate(draw_batches(draw)):
        images = nested(draw, [in_form(form, n, sizes[n]) for n in numbers], nesting)
        lists = {
            name: [FOR_EACH_IMAGE[name](n, sizes[n]) for n in numbers] for name in per_image[:1]
        }
        seed_everything(turn)
        result, seen = outcome(lambda: processor(images, **options | lists))  # noqa: B023
        name = f"{kind.__name__} {form} {nesting} {numbers} {sizes} {options} {[*lists]} {threads}"
        record(name, [seen, then(draw, images, result)])


def find_font():
    """Pix2Struct would download one. Pillow has one built in."""
    Path("font.ttf").write_bytes(importlib.import_module("PIL.ImageFont").load_default().font_bytes)
    return "font.ttf"


def images(seed, count, families):
    for kind in classes_of(families):
        for number in range(count):
            program(random.Random(f"{seed} {kind.__name__} {number}"), kind, number % 3 == 0)


def videos(seed, count, families):
    for kind in classes_of(families, "video_processing*.py"):
        for number in range(count):
            video_program(random.Random(f"{seed} {kind.__name__} {number}"), kind)


def video_program(draw, kind):
    processor, names = kind(), option_names(kind)
    options = {"return_tensors": "pt", "do_sample_frames": draw.random() < 0.4}
    options["return_metadata"] = draw.random() < 0.5
    if draw.random() < 0.5:
        name = draw.choice(names)
        options[name] = draw_value(draw, processor, name)
    form, metadata = draw.choice(["tensor", "array", "frames"]), draw.choice([None, dict, object])
    for turn, number in enumerate([0, 0, 1, 0]):
        frames = [picture(10 * number + n, (96, 64)) for n in range(8)]
        video = frames if form == "frames" else np.stack(frames)
        if form == "tensor":
            video = torch.tensor(video).permute(0, 3, 1, 2)
        facts = {"total_num_frames": 8, "fps": 2.0, "duration": 4.0, "frames_indices": [*range(8)]}
        given = [transformers.video_utils.VideoMetadata(**facts) if metadata is object else facts]
        more = options | ({"video_metadata": given} if metadata else {})
        seed_everything(turn)
        result, seen = outcome(lambda: processor([video], **more))  # noqa: B023
        for each in (result or {}).get("video_metadata", ()):
            each.fps = 24  # as Qwen3-VL's processor does, which may reach the caller's own object
        name = f"{kind.__name__} {form} {metadata} {options}"
        record(name, [seen, likeness(given), then(draw, [video], result)])


def alarms(seed, count, families):
    for kind in classes_of(families):
        processor, pair = kind(), [picture(1, (200, 150)), picture(2, (120, 90))]

        def work(processor=processor, pair=pair):
            return processor(pair * 2, return_tensors="np")

        if outcome(work)[0] is not None:
            record(f"alarms that are lost, {kind.__name__}", alarms_lost(work, count, seed))
            record(f"after the alarms, {kind.__name__}", outcome(work)[1])


if __name__ == "__main__":
    kind, seed, count, *families = sys.argv[1:]
    transformers.logging.set_verbosity_error()
    globals()[kind](seed, int(count), families)
