"""Python's files as libsndfile calls them.

soundfile's own callbacks swallow exceptions. Ctrl-C mostly strikes inside one, since nothing else in Python
runs meanwhile, and would leave a shortened file and a program that goes on.
"""

from collections.abc import Callable
from typing import Any

from soundfile import _ffi as ffi


class VirtualFile:
    """As a context around calls of libsndfile, it raises what the callbacks met, whatever came of it."""

    def __init__(self, file: Any) -> None:
        errors: list[BaseException] = []
        buffer = ffi.buffer

        def length() -> int:
            position, end = file.tell(), file.seek(0, 2)
            file.seek(position)
            return end

        def callback(parameters: str, function: Callable[..., int]) -> Any:
            return ffi.callback(
                f"sf_count_t({parameters})", function, onerror=lambda _, error, __: errors.append(error)
            )

        # Two run for each FLAC frame, so none takes libsndfile's last argument, which we have no use for.
        self._callbacks = {
            "get_filelen": callback("void", length),
            "seek": callback("sf_count_t, int", file.seek),
            "read": callback("void*, sf_count_t", lambda data, size: file.readinto(buffer(data, size))),
            "write": callback("void*, sf_count_t", lambda data, size: file.write(buffer(data, size))),
            "tell": callback("void", file.tell),
        }
        self.file, self._errors = file, errors
        self.callbacks = ffi.new(
            "SF_VIRTUAL_IO*", {name: ffi.cast(f"sf_vio_{name}", own) for name, own in self._callbacks.items()}
        )

    def __enter__(self) -> "VirtualFile":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._errors:
            error, self._errors[:] = self._errors[0], []
            raise error
