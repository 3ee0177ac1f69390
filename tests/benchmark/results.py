"""The benchmark's results as Markdown tables, and as a chart."""

import itertools

import matplotlib.figure

_BARS = {
    "Pillow level 1": "#c8c8c8",
    "OpenCV": "#8c8c8c",
    "cold, diskcache": "#d1495b",
    "cold, auto": "#edae49",
    "disk hits, diskcache": "#00798c",
    "memory hits": "#003d5b",
}


def print_table(header, rows):
    print()
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(row)} |", flush=True)


def speedup(race, name, over="baseline"):
    return race[over].seconds / race[name].seconds


def print_races(races):
    def cell(race, name):
        return f"{race[name].seconds * 1000:,.2f} ±{race[name].spread:.0%}"

    names = list(next(iter(races.values())))
    times = [(name, *(cell(race, name) for race in races.values())) for name in names]
    print_table(("ms an image", *races), times)

    def size(race, name):
        return f"{race[name].size / race['baseline'].size:.2f}"

    names = ("Pillow level 1", "OpenCV", "cold, diskcache", "cold, auto")
    sizes = [(name, *(size(race, name) for race in races.values())) for name in names]
    print_table(("URL size, baseline = 1", *races), sizes)


def print_speeds(races):
    def over_plain_files(race):
        floor = min(race[f"plain files, {way}"].seconds for way in ("8 threads", "serial"))
        return f"{race['disk hits, diskcache'].seconds / floor:.2f}x"

    rows = [(name, *(f"{speedup(race, name):,.1f}x" for race in races.values())) for name in _BARS]
    shares = (speedup(race, "cold, diskcache", "our codecs alone") for race in races.values())
    rows.append(("the codecs' share of a first encode", *map("{:.0%}".format, shares)))
    rows.append(("a disk hit's time over a plain file's", *map(over_plain_files, races.values())))
    print_table(("Times the baseline's speed", *races), rows)


def draw_chart(races, path):
    figure = matplotlib.figure.Figure((9, 1 + 1.15 * len(races)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="times the baseline's speed")
    for number, (name, colour) in enumerate(_BARS.items()):
        speeds = [speedup(race, name) for race in races.values()]
        places = [row + 0.14 * (number - 2.5) for row in range(len(races))]
        bars = axes.barh(places, [s - 1 for s in speeds], 0.14, 1, color=colour, label=name)
        axes.bar_label(bars, [f"{s:,.{int(s < 20)}f}x" for s in speeds], padding=3, fontsize=8)
    axes.set_yticks(range(len(races)), list(races))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)
