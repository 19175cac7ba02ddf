"""Metadata: join the rows of a metadata file to the items, as `stages.labels` joins those of a label file."""

from twindex.column_types import merged_types
from twindex.errors import InputError
from twindex.planning.by_name import annotate_items
from twindex.settings.method import FOLDERS
from twindex.sources import Source
from twindex.sources.metadata import METADATA_ROWS, MetadataFile, line_word
from twindex.sources.options import ROW_NUMBERS
from twindex.sources.parquet.features import ParquetFeatures
from twindex.sources.parquet.pictures import ParquetPictures
from twindex.sources.parquet.table import named
from twindex.stages.build import Build
from twindex.stages.joining import keys_in_groups, partition_by_name
from twindex.stages.partitions import Partitions, total_summary
from twindex.stages.scan import Scan


def join_metadata(build: Build, found: Scan, listed: Partitions, groups: set[str]) -> Partitions:
    """The listed items with the file's values. The keys in the name `groups` tell its column of keys.

    This adds the file's columns to `found`. It refuses a file of which no row names an item.
    """
    settings, root, path = build.settings, found.source.root, str(build.settings.metadata)
    keys = keys_in_groups(build, "metadata", listed, groups)
    sources = [member.source for member in found.source.members]
    other_tables = settings.labels not in (None, FOLDERS) or any(
        _may_have_column(source, settings.key_column or "") for source in sources
    )
    label_column = None if settings.labels else settings.label_column or "label"
    file = MetadataFile(path, root, keys, settings.key_column, other_tables, label_column)
    joined = [
        build.executor.submit("metadata-match", annotate_items, *sides, path, root)
        for sides in partition_by_name(build, "metadata", found, listed, file.rows(), METADATA_ROWS)
    ]
    found.columns = merged_types([found.columns, file.types])
    total = total_summary(build.executor, "metadata", joined)
    if not total["matched"]:
        raise InputError(
            f"no row of {path} names an item. Keys look like {min(total['first_items'])[1]!r}; "
            "--key-column names their column"
        )
    for remark in file.remarks:
        found.remarks.append(remark)
        build.say(remark)
    if total["unmatched"]:
        line, name = min(total["first_unmatched"])
        # Later runs say this again, but without the example, as that item may have been erased.
        found.remarks.append(f"Rows of {path} that match no item: {total['unmatched']:,}.")
        build.say(f"{found.remarks[-1][:-1]}, such as {name!r} on {line_word(path)} {line}.")
    return joined


def _may_have_column(source: Source, title: str) -> bool:
    """Whether `--key-column TITLE` can be meant for the source, so the metadata file need not have it."""
    if isinstance(source, ParquetFeatures | ParquetPictures) and title != ROW_NUMBERS:
        return named(title, list(source.table.scalar_types)) is not None
    return source.has_columns
