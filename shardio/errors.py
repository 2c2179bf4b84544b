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
    """A dataset is missing, unreachable, damaged, or newer than this release."""


class CursorError(ShardioError, ValueError):
    """A cursor is malformed, or belongs to other data or settings."""
