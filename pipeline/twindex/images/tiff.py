"""A TIFF reader that leaves rotation to its caller, as the other formats' readers do."""

from PIL.TiffImagePlugin import TiffImageFile


class UnturnedTiff(TiffImageFile):
    """Pillow's reader ends by parsing all EXIF, which may be broken, and turning a full-size copy."""

    def _open(self) -> None:
        super()._open()
        self._size = self._tile_size

    def load_end(self) -> None:
        pass
