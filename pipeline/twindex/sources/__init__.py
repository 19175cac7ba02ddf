"""Where items come from. A source is listed in parts, and workers read its items by their places."""

from twindex.sources.features import FeatureSource
from twindex.sources.opening import find_source, open_source
from twindex.sources.options import SourceOptions
from twindex.sources.pictures import ImageSource
from twindex.sources.protocol import Source

__all__ = ["FeatureSource", "ImageSource", "Source", "SourceOptions", "find_source", "open_source"]
