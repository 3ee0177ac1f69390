"""The benchmark's results as Markdown tables, and as a chart."""

import matplotlib.figure

from race import STORES

_PEERS = ("serial", "baseline", "Pillow level 1", "OpenCV")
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
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def target(case, value, unit, *, least=None, most=None):
    """A row of the table of targets."""
    met = value >= least if most is None else value <= most
    bound = f"≥ {least:,}" if most is None else f"≤ {most:,}"
    shown = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return case, f"{shown}{unit}", f"{bound}{unit}", "yes" if met else "**no**"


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


def race_targets(races):
    cold = {"PNG photos": 30, "PNG photos with profiles": 30, "JPEG photos": 14, "RGBA charts": 6}
    for name, least in cold.items():
        yield target(f"Cold, {name}", speedup(races[name], "cold, diskcache"), "x", least=least)
    for name in ("JPEG photos", "Small JPEGs"):
        yield target(f"Cold, {name}, `auto`", speedup(races[name], "cold, auto"), "x", least=50)
    lead = min(
        speedup(race, f"cold, {store}", over=peer)
        for race in races.values()
        for store in STORES
        for peer in _PEERS
    )
    yield target("Cold, smallest lead over any contender", lead, "x", least=1)

    sizes = {name: race["cold, files"].size / race["baseline"].size for name, race in races.items()}
    yield target("URL size, charts", sizes.pop("RGBA charts"), "x", most=1.2)
    yield target("URL size, the worst other set", max(sizes.values()), "x", most=1.15)

    photos = races["PNG photos"]
    floor = min(photos[f"plain files, {way}"].seconds for way in ("8 threads", "serial"))
    for store in STORES:
        seconds = photos[f"disk hits, {store}"].seconds
        yield target(f"Disk hits, `{store}`, over plain files", seconds / floor, "x", most=1.3)
    yield target("Memory hits, PNG photos", speedup(photos, "memory hits"), "x", least=3000)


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
