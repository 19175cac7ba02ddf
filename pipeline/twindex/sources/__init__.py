"""Where items come from. A source lists them on the driver; workers read them by their places."""

from twindex.errors import InputError
from twindex.locations import Location, absolute
from twindex.sources.features import FeatureSource, is_feature_file, split_dataset
from twindex.sources.pictures import ImageSource
from twindex.sources.trees import open_tree

__all__ = ["FeatureSource", "ImageSource", "Source", "open_source"]

Source = ImageSource | FeatureSource


def open_source(location: Location, one_row: bool = False) -> Source:
    """The source at a path or an `s3://` URL, of whichever kind it is."""
    path, dataset = split_dataset(absolute(location))
    try:
        if open_tree(path).is_folder():
            return ImageSource(path)
    except FileNotFoundError:
        raise InputError(
            f"there is nothing at {path}; check the path, and that its disk is mounted"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if is_feature_file(path):
        return FeatureSource(path, dataset, one_row)
    raise InputError(f"{path} is not a source; give a folder of images, or features as .h5 or .npy")
