"""`twindex info`"""

from twindex.cli.options import AsJson, IndexPath
from twindex.cli.text import megabytes, show, show_json


def info(index: IndexPath, as_json: AsJson = False) -> None:
    """Show what an index holds, and how it was made."""
    from twindex.api import info

    facts = info(index)
    if as_json:
        show_json(facts)
        return
    search = facts["efforts"][0] if facts["efforts"] else None
    lines = {
        "Version": f"{facts['version']}, made {facts['created']}",
        "Source": facts["sources"],
        "Excluded": facts["settings"].get("exclude", []),
        "Items": f"{facts['items']:,}",
        "Features": facts["descriptor"] or "supplied",
        "Distance": f"{facts['metric']} in {facts['dimensions']:,} dimensions",
        "Codes": f"{facts['bits']:,} bits, {facts['hasher']}"
        + (", supervised" if facts["supervised"] else ""),
        "IVF lists": f"{facts['table_bits']:,}" + (f", about {search['probes']:,} probed" if search else ""),
        "Recall@10": f"{facts['recall']:.3f}, scanning {facts['scanned']:.1%} of the items",
        "Segments": str(facts["segments"]),
        "Size": megabytes(facts["bytes"]),
    }
    if facts["columns"]:
        lines["Metadata"] = ", ".join(f"{name} ({kind})" for name, kind in facts["columns"].items())
    for title, value in lines.items():
        for number, line in enumerate(value if isinstance(value, list) else [value]):
            show(f"{'' if number else title:<10} {line}")
