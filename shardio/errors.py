"""The errors that shardio raises. Each says what is wrong, where, and what to do next."""


class ShardioError(Exception):
    """The base of all our errors. The command line prints these without a traceback."""


class UsageError(ShardioError, ValueError):
    """A setting is invalid, or does not suit the data."""


class InputError(ShardioError, ValueError):
    """A source to be exported is broken or ambiguous."""


class CodecError(ShardioError, ValueError):
    """Bytes do not decode, or values cannot be encoded. Callers add the cut and the file."""


class DatasetError(ShardioError):
    """A dataset is missing, damaged, or newer than this release."""


class StorageError(ShardioError):
    """A server cannot be reached, or refuses. That is no fault of a cut, so `on_error` does not skip it."""


class CursorError(ShardioError, ValueError):
    """A cursor is malformed, or belongs to other data or settings."""
