"""Manifests as plain facts, for people and for JSON."""

from typing import Any

from twindex.store import versions
from twindex.store.files import Files
from twindex.store.manifest import Manifest


def summary(manifest: Manifest) -> dict[str, Any]:
    settings = manifest.settings
    return {
        **_basics(manifest),
        **{name: settings[name] for name in ("bits", "hasher", "metric", "supervised")},
        "source": manifest.source,
        "sources": manifest.sources,
        "descriptor": settings["descriptor"] if manifest.descriptor else None,
        "dimensions": manifest.segments[0].array("vectors").shape[1],
        "table_bits": manifest.model.network.arrays["centres"].rows,
        "scanned": manifest.scanned,
        "efforts": [parameters.model_dump() for parameters in manifest.efforts],
        "columns": manifest.columns,
        "segments": len(manifest.segments),
        "bytes": sum(group.size for group in manifest.groups()),
        "settings": settings,
        "training": manifest.model.notes,
    }


def history(files: Files) -> list[dict[str, Any]]:
    """Of a version whose manifest is damaged, only the number is known, and whether it was collected."""
    newest, gone = versions.require_newest(files), versions.collected(files)
    lines = []
    for number in range(1, newest + 1):
        line: dict[str, Any] = {"version": number}
        if manifest := versions.load_if_whole(files, number):
            line |= _basics(manifest) | manifest.changes.model_dump() | {"restored": manifest.restored}
        lines.append(line | {"collected": number in gone, "damaged": manifest is None})
    return lines


def _basics(manifest: Manifest) -> dict[str, Any]:
    return {
        "version": manifest.version,
        "created": f"{manifest.created:%Y-%m-%dT%H:%M:%SZ}",
        "items": manifest.items,
        "recall": manifest.recall,
    }
