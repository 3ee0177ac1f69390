"""What `check` has found, in words for people."""

import math
from typing import Any

from dataurl_cache.tools.check.videos import WHY_UNCHECKED
from dataurl_cache.tools.output import location_of, plural, say

_CAUSES_SHOWN = 20
_LONGEST_BAR = 24


def print_summary(fields: dict[str, Any]) -> None:
    _print_groups("bad", fields["causes"])
    _print_groups("remark", fields["remarks"])
    print_lengths(fields)
    if spread := fields["tokens"] or fields["image_tokens"]:
        _print_histogram(spread["histogram"])
    if count := fields["unchecked_images"]:
        say(f"{plural(count, 'remote image')} not checked; --fetch http,https would")
    if count := fields["unchecked_videos"]:
        say(f"{plural(count, 'video')} not checked: {WHY_UNCHECKED}")
    if fields["interrupted"]:
        say("Interrupted. These are only the rows so far.")
    say(
        f"{plural(fields['rows'], 'row')}: {fields['good']:,} good, {fields['bad']:,} bad "
        f"({plural(fields['images'], 'image')} and {plural(fields['videos'], 'video')}, "
        f"in {fields['seconds']:,.1f} s)"
    )


def print_lengths(fields: dict[str, Any]) -> None:
    for title, spread in (("Image tokens", fields["image_tokens"]), ("Tokens", fields["tokens"])):
        if spread:
            say(
                f"{title} a row: median {spread['median']:,}, 99th percentile {spread['p99']:,}, "
                f"largest {spread['largest']:,} ({location_of(spread)})"
            )
    if fields["uncounted"]:
        say(f"{plural(fields['uncounted'], 'row')} could not be counted in full")


def _print_groups(label: str, groups: list[dict[str, Any]]) -> None:
    for group in groups[:_CAUSES_SHOWN]:
        is_of_rows = group["examples"][0]["line"] is not None
        say(f"{label}, {plural(group['rows'], 'row' if is_of_rows else 'file')}: {group['cause']}")
        for example in group["examples"]:
            say(
                f"    {location_of(example)}"
                + (f": {example['detail']}" if example["detail"] else "")
            )
        if group["advice"]:
            say(f"    advice: {group['advice']}")
    if len(groups) > _CAUSES_SHOWN:
        say(f"... and {plural(len(groups) - _CAUSES_SHOWN, 'rarer cause')}, which --json lists")


def _print_histogram(buckets: list[dict[str, int]]) -> None:
    columns = f"{{:>11}} {{:>9}}  {{:<{_LONGEST_BAR}}} {{:>23}}".format
    tallest = max(bucket["rows"] for bucket in buckets)
    say(columns("UP TO", "ROWS", "", "THIS LIMIT WOULD DROP"))
    for bucket in buckets:
        bar = "#" * math.ceil(_LONGEST_BAR * bucket["rows"] / tallest)
        say(
            columns(f"{bucket['up_to']:,}", f"{bucket['rows']:,}", bar, f"{bucket['would_drop']:,}")
        )
