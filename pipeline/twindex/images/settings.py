"""Hold the decoders' process-wide settings at known values, and give the host program its own back."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module

from PIL import Image, ImageFile

from twindex.limits import MAX_PIXELS


class DecoderSettings:
    """A context that several threads may be in at once: the last to leave restores everything."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()
        self._held: set[str] = set()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", module=r"PIL\.|pillow_heif")
                # Pillow refuses at twice its setting.
                self._set(Image, "MAX_IMAGE_PIXELS", MAX_PIXELS // 2)
                self._set(ImageFile, "LOAD_TRUNCATED_IMAGES", False)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._held.clear()
                self._undo.close()

    def hold(self, module: object, name: str, value: object) -> None:
        """Also set a global of a library that is imported only when its format turns up."""
        with self._lock:
            self._set(module, name, value)

    def silence_libtiff(self) -> None:
        """libtiff prints its errors straight to standard error, and Pillow has no switch for that."""
        with self._lock:
            if "libtiff" not in self._held:
                self._undo.enter_context(_without_libtiff_errors())
                self._held.add("libtiff")

    def _set(self, module: object, name: str, value: object) -> None:
        before = getattr(module, name)
        if before != value:
            self._undo.callback(setattr, module, name, before)
            setattr(module, name, value)


@contextmanager
def _without_libtiff_errors() -> Iterator[None]:
    swap = _libtiff_handler_swap()
    before = swap(None)
    try:
        yield
    finally:
        swap(before)


@cache
def _libtiff_handler_swap() -> Callable[[int | None], int | None]:
    import ctypes

    try:
        # Looked up through Pillow's own extension, to reach the copy of libtiff that it is linked with.
        swap = ctypes.CDLL(import_module("PIL._imaging").__file__).TIFFSetErrorHandler
    except (AttributeError, OSError):
        return lambda _: None
    swap.argtypes, swap.restype = [ctypes.c_void_p], ctypes.c_void_p
    return swap


decoder_settings = DecoderSettings()
