"""The subcommands' results, in words and tables for people."""

import time
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

from dataurl_cache._imaging.native import writer_in_use
from dataurl_cache._sources.paths import working_directory
from dataurl_cache.cache.sizes import format_size
from dataurl_cache.cache.upkeep import Removal, Verified
from dataurl_cache.tools.check.summary import print_lengths
from dataurl_cache.tools.check.videos import WHY_UNCHECKED
from dataurl_cache.tools.estimate import Estimate
from dataurl_cache.tools.inspect.contents import Info, ListTotals, RecipeUsage
from dataurl_cache.tools.inspect.states import Listed, Shown
from dataurl_cache.tools.output import Spool, location_of, plural, say
from dataurl_cache.tools.warm.findings import Findings, Report
from dataurl_cache.tools.warm.survey import Survey

_FINDINGS_SHOWN = 10
_NOTES_SHOWN = 50
_DISPLAYED = "--pixels displayed changes that, but for TRL or verl only in a dataset from `inline`"
_MEANINGS = {
    "orientation": f"it is EXIF-rotated, and is sent unrotated; {_DISPLAYED}",
    "transparency": f"it is not put on a white background; {_DISPLAYED}",
    "clipped": "it has over 8 bits a sample, which the trainer clips",
    "frames": "only the first frame or page is sent",
    "tiny": "a side is under 28 pixels, which Qwen-VL may refuse",
    "thin": "the aspect ratio is over 200, which Qwen-VL refuses",
}


def print_report(report: Report) -> None:
    _print_notes(report.notes)
    _print_findings("skipped", report.skipped)
    _print_findings("warning", report.warnings)
    for each in report.remarks:
        say("note: {file}: {remark}".format(**each))
    print_failures(report)
    say(
        f"{plural(report.sources, 'source')}: {report.cached:,} already cached, "
        f"{report.encoded:,} encoded; {plural(len(report.failed), 'failure')}"
        + (f", {report.skipped.total:,} skipped" if report.skipped.total else "")
        + (f", {plural(report.warnings.total, 'warning')}" if report.warnings.total else "")
    )
    if report.formats:
        mix = ", ".join(f"{count:,} {name}" for name, count in report.formats.most_common())
        say(f"Stored {format_size(report.stored_bytes)} in {report.seconds:,.1f} s. Formats: {mix}")
    if report.encoded:
        say(f"Encoded with {writer_in_use()}")
    if report.copies:
        copies = plural(report.copies, "source")
        say(f"{copies} only repeat another's bytes, and so count as cached ({report.first_copy})")
    if report.unchecked:
        say(f"{plural(report.unchecked, 'remote image')} not checked; --fetch http,https would")
    if report.unchecked_videos:
        say(f"{plural(report.unchecked_videos, 'video')} not checked: {WHY_UNCHECKED}")
    if report.may_have_resized:
        say(
            "Any image over the limits was resized. "
            "Coordinates in the rows, such as boxes, are unchanged."
        )
    if report.auto_would_keep:
        jpegs = plural(report.auto_would_keep, "JPEG")
        say(f"{jpegs} became PNG. --format auto keeps their pixels in about a sixth of the space.")
    if report.dropped and report.may_write():
        places = ", ".join("{file}:{line}".format(**each) for each in islice(report.dropped, 10))
        more = " and more (--json lists all)" if len(report.dropped) > 10 else ""
        say(f"Dropped {plural(len(report.dropped), 'row')}: {places}{more}")
    if report.inline:
        say(f"{plural(report.inline, 'data URL')} in the dataset itself: checked, and not changed")
    for place in report.retyped:
        say(f"{place} now holds strings, which some trainers' loaders refuse")
    if report.video_frames:
        frames = plural(report.video_frames, "part")
        say(f"{frames} marked _is_video_frame: left as paths, since NeMo RL refuses URLs there")
    url = report.largest_url
    side = report.longest_side
    if url and side:
        say(f"Largest URL: {url['bytes']:,} bytes ({url['source']})")
        say(f"Longest side: {side['pixels']:,} pixels ({side['source']})")
    _print_sizes(report.fields())
    if report.max_size_needed:
        say(
            f"The dataset did not fit: {report.not_stored:,} not stored. "
            f"--max-size {report.max_size_needed >> 20}MiB would hold it."
        )
    elif report.not_stored:
        say(f"{report.not_stored:,} not stored: {report.write_error or 'the cache is read-only'}")
    if report.interrupted:
        say("Interrupted. Run the same command again to resume.")


def _print_sizes(fields: dict[str, Any]) -> None:
    row = fields["largest_row"]
    if row and row["line"]:
        most = fields["most_images"]
        say(f"Largest row: {row['bytes']:,} bytes of URLs ({location_of(row)})")
        say(f"Most images in a row: {most['images']:,} ({location_of(most)})")
    print_lengths(fields)


def print_failures(report: Report) -> None:
    for failure in report.failed:
        line = "" if failure["line"] is None else f"{failure['file']}:{failure['line']}: "
        file = "" if line or failure["source"] else f"{failure['file']}: "
        say(f"failed: {line}{file}{failure['error']}")


def print_survey(survey: Survey, usages: list[RecipeUsage] | None = None) -> None:
    print_failures(survey.report)
    say(
        f"{plural(survey.sources, 'source')}: {survey.would_hit:,} would hit "
        f"({survey.would_hit / max(survey.sources, 1):.0%}), "
        f"{survey.would_encode:,} would be encoded"
    )
    if usages is not None:
        say(f"It takes {format_size(sum(each.bytes for each in usages))} of the cache")
        _print_usages(usages)


def _print_usages(usages: list[RecipeUsage]) -> None:
    for each in usages:
        say(f"  {each.entries:>9,}  {format_size(each.bytes):>10}  {each.settings}")


def _print_notes(notes: Spool) -> None:
    counts = Counter[str]()
    for each in notes:
        counts[each["note"]] += 1
        if counts[each["note"]] <= _NOTES_SHOWN:
            say(f"note: {each['source']}: {each['note']}")
    for note, count in counts.items():
        more = " (--json lists all)" if count > _NOTES_SHOWN else ""
        say(f"{note}, {plural(count, 'image')}{more}: {_MEANINGS.get(note, '')}")


def _print_findings(label: str, findings: Findings) -> None:
    for each in findings.listed[:_FINDINGS_SHOWN]:
        place = each["file"] if each["line"] is None else "{file}:{line}: {where}".format(**each)
        say(f"{label}: {place}: {each['reason']}")
    if findings.total > _FINDINGS_SHOWN:
        rest = findings.total - _FINDINGS_SHOWN
        say(f"... and {rest:,} more. The commonest of all {findings.total:,}:")
        for kind, count in findings.kinds.most_common(10):
            say(f"  {count:>9,}  {kind.where}: {kind.reason}")


def print_estimate(estimate: Estimate) -> None:
    for failure in estimate.failed[:_FINDINGS_SHOWN]:
        say(f"failed: {failure}")
    say(f"{plural(estimate.sources, 'source')}, of which {estimate.sampled:,} were tried")
    columns = "{:<32} {:>10} {:>10} {:>10} {:>10}".format
    say()
    say(columns("A request, with", "SIZE", "ENCODE", "DECODE", "CACHE"))
    for each in estimate.choices:
        name = "no cache (Pillow's PNG)" if each.flags is None else each.flags or "the defaults"
        times = (f"{ms:,.1f} ms" for ms in (each.encode_ms, each.decode_ms))
        cache = format_size(each.cache_bytes) if each.cache_bytes else "-"
        say(columns(name, format_size(each.request_bytes), *times, cache))
    say()
    say("With verl or TRL, use:       `run` with no flags. They send pixels, and no URLs")
    say(f"With NeMo RL and vLLM, use:  {estimate.reference_flags}")
    say(f"With any other server, use:  {estimate.flags or 'the defaults'}")


def print_info(info: Info) -> None:
    say(f"directory  {info.directory}")
    if info.store is None:
        say("There is no cache here yet. `dataurl-cache warm` makes one.")
        return
    share = f" ({info.bytes / info.max_bytes:.0%})" if info.max_bytes else ""
    say(f"store      {info.store}")
    say(f"size       {format_size(info.bytes)} of {format_size(info.max_bytes)}{share}")
    say(f"sources    {info.sources:,}")
    say(f"entries    {info.entries:,}")
    _print_usages(info.settings)
    if info.references:
        say(f"references {info.references:,}, in {info.references_directory}")
    if info.histogram:
        say()
        say("entries by size")
    tallest = max((bucket.entries for bucket in info.histogram), default=1)
    for bucket in info.histogram:
        bar = "#" * -(-40 * bucket.entries // tallest)
        below = format_size(bucket.below_bytes).replace(".0", "")
        say(f"  under {below:>7}  {bucket.entries:>9,}  {bar}".rstrip())


def print_entries(entries: Iterable[Listed], totals: ListTotals) -> None:
    """The path comes last, so that it is never cut and the other columns stay aligned."""
    columns = "{:<9} {:>10} {:>10}  {:<12}  {}".format
    here = f"{working_directory() or '.'}/"
    say(columns("STATE", "SIZE", "PIXELS", "NOTES", "SOURCE"))
    listed = url_bytes = 0
    for entry in entries:
        listed += 1
        url_bytes += entry.bytes or 0
        size = format_size(entry.bytes) if entry.bytes else "-"
        pixels = f"{entry.width}x{entry.height}" if entry.width else "-"
        notes = ",".join(entry.notes) or "-"
        say(columns(entry.state, size, pixels, notes, entry.source.removeprefix(here)))
    some = f"{listed:,} of " if listed < totals.sources else ""
    say(f"{some}{plural(totals.sources, 'source')}, {format_size(url_bytes)} of URLs")
    if totals.pathless:
        say(
            f"Entries with no path: {totals.pathless:,}, {format_size(totals.pathless_bytes)}. "
            "They are of embedded images, or of sources that have changed or gone."
        )


def print_shown(shown: Shown) -> None:
    say(f"source  {shown.source}")
    say(f"state   {shown.state}: {shown.reason}")
    if shown.bytes:
        say(f"image   {shown.width}x{shown.height}, in a URL of {format_size(shown.bytes)}")
    if shown.notes:
        say(f"notes   {', '.join(shown.notes)}")


def print_verified(verified: Verified, *, repaired: bool) -> None:
    for record, error in verified.damage:
        say(f"damaged: {record}: {error}")
    say(f"{plural(verified.checked, 'record')} checked, {len(verified.damage):,} damaged")
    if verified.unchecked:
        say(
            f"{verified.unchecked:,} unchecked: this process cannot reach their sources, "
            "or lacks the decoder that made them."
        )
    if verified.damage:
        say("The damage has been removed." if repaired else "Run with --repair to remove it.")


def print_removal(removal: Removal, dry_run: bool = False) -> None:
    verb = "Would remove" if dry_run else "Removed"
    say(f"{verb} {plural(removal.removed, 'record')}, {format_size(removal.freed_bytes)}")
    if removal.kept_until:
        say(
            f"{format_size(removal.kept_bytes)} more must stay until "
            f"{time.strftime('%Y-%m-%d %H:%M', time.localtime(removal.kept_until))}, "
            "because requests may still name those references. `clear --force` removes them."
        )
