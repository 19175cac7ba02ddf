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
        "descriptor": settings["descriptor"] if manifest.descriptor else None,
        "dimensions": manifest.segments[0].array("vectors").shape[1],
        "table_bits": manifest.model.network.arrays["centres"].rows,
        "scanned": manifest.scanned,
        "efforts": [effort.model_dump() for effort in manifest.efforts],
        "segments": len(manifest.segments),
        "bytes": sum(size for _, (size, _) in manifest.files()),
        "settings": settings,
        "training": manifest.model.notes,
    }


def history(files: Files) -> list[dict[str, Any]]:
    newest, gone = versions.require_newest(files), versions.collected(files)
    manifests = (versions.load(files, number) for number in range(1, newest + 1))
    return [
        {
            **_basics(each),
            **each.changes.model_dump(),
            "restored": each.restored,
            "collected": each.version in gone,
        }
        for each in manifests
    ]


def _basics(manifest: Manifest) -> dict[str, Any]:
    return {
        "version": manifest.version,
        "created": f"{manifest.created:%Y-%m-%dT%H:%M:%SZ}",
        "items": manifest.items,
        "recall": manifest.recall,
    }
