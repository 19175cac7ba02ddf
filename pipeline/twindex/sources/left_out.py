"""Telling the user about files that a source holds and twindex does not read."""

from collections import Counter

from twindex.sources.features import is_feature_file
from twindex.wording import counted


def left_out_remarks(counts: Counter[str], items: int, location: str) -> list[str]:
    """What to say of a whole source that has so many `items`, given the sum of its parts' `left_out`."""
    remarks = []
    if unread := unread_formats(counts):
        remarks.append(f"Left out of {location}: {unread}.")
    features = sum(count for suffix, count in counts.items() if is_feature_file(suffix))
    if features > items:  # fewer are taken for side files
        remarks.append(
            f"{location} holds images or archives, so its {features:,} feature files are left out. "
            "To index those, give them a folder of their own."
        )
    return remarks


def unread_formats(counts: Counter[str]) -> str:
    """Such as "3 files in formats that twindex cannot read (2 .cr2, 1 .psd)", or "" if there are none."""
    unread = sorted((-count, suffix) for suffix, count in counts.items() if not is_feature_file(suffix))
    if not unread:
        return ""
    total = -sum(count for count, _ in unread)
    formats = "a format" if len(unread) == 1 else "formats"
    listed = ", ".join(f"{-count:,} {suffix}" for count, suffix in unread)
    return f"{counted(total, 'file')} in {formats} that twindex cannot read ({listed})"
