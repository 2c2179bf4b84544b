"""Python's files as libsndfile calls them.

soundfile's own callbacks swallow exceptions. Ctrl-C mostly strikes inside one, since nothing else in Python
runs meanwhile, and would leave a shortened file and a program that goes on.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from soundfile import _ffi as ffi


class VirtualFile:
    def __init__(self, file: Any) -> None:
        errors: list[BaseException] = []

        def length(_: object) -> int:
            position, end = file.tell(), file.seek(0, 2)
            file.seek(position)
            return end

        functions = {
            "get_filelen": length,
            "seek": lambda offset, whence, _: file.seek(offset, whence),
            "read": lambda data, size, _: file.readinto(ffi.buffer(data, size)),
            "write": lambda data, size, _: file.write(ffi.buffer(data, size)),
            "tell": lambda _: file.tell(),
        }
        self._callbacks = {
            name: ffi.callback(f"sf_vio_{name}", function, onerror=lambda _, error, __: errors.append(error))
            for name, function in functions.items()
        }
        self.file, self._errors = file, errors
        self.callbacks = ffi.new("SF_VIRTUAL_IO*", self._callbacks)

    @contextlib.contextmanager
    def checked(self) -> Iterator[None]:
        """Around calls of libsndfile: raise what the callbacks met, in place of whatever came of it."""
        try:
            yield
        finally:
            if self._errors:
                error, self._errors[:] = self._errors[0], []
                raise error
