"""Filters over the columns: `where=lambda c: (c.duration < 20) & (c.language == "en")`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from shardio.errors import UsageError
from shardio.store.columns import COUNT, CUSTOM, IDS, TEXT, text_code
from shardio.store.store import Store


class TextColumn:
    """A column of text. It supports `==`, `!=`, `.isin(...)` and `np.isin`; None stands for no text."""

    def __init__(self, codes: np.ndarray) -> None:
        self._codes = codes

    def __eq__(self, text: object) -> np.ndarray:  # type: ignore[override]
        return self._codes == (text._codes if isinstance(text, TextColumn) else _code(text))

    def __ne__(self, text: object) -> np.ndarray:  # type: ignore[override]
        return ~(self == text)

    def isin(self, texts: Iterable[str | None], invert: bool = False) -> np.ndarray:
        codes = [_code(text) for text in ([texts] if isinstance(texts, str) else texts)]
        return np.isin(self._codes, np.array(codes, np.uint64), invert=invert)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.isin(args[1], **kwargs) if function is np.isin and args[0] is self else NotImplemented


def _code(text: object) -> np.uint64:
    if text is not None and not isinstance(text, str):
        raise UsageError(f"where: this column holds text, so compare it with a str, not with {text!r}.")
    return np.uint64(text_code(text))


class Columns:
    """What a filter receives: each column as an attribute, or by name for names that are no identifiers."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __getitem__(self, name: str) -> Any:
        store, stored = self._store, self._store.manifest.columns
        if name == "duration":
            return store.column("samples") / store.column("sample_rate")
        names = {key.removeprefix(CUSTOM): key for key in sorted(stored, key=lambda key: CUSTOM not in key)}
        if names.get(name, IDS) == IDS:
            known = ", ".join(sorted({"duration", *names} - {IDS}))
            raise UsageError(f"where: {store.name} has no column {name!r}. It has: {known}.")
        column, dtype = store.column(names[name]), stored[names[name]].dtype
        if dtype == TEXT:
            return TextColumn(column)
        return column.astype(np.int64) if dtype == COUNT else column  # signed, so that differences are right

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


Where = Callable[[Columns], Any]


def mask_of(where: Where, store: Store) -> np.ndarray:
    try:
        mask = np.asarray(where(Columns(store)))
    except ValueError as error:
        if "truth value" not in str(error):
            raise
        raise UsageError(
            "where works on whole columns: write (a) & (b), (a) | (b), ~(a) and .isin([...]) "
            "in place of `and`, `or`, `not`, `in` and chained comparisons."
        ) from error
    if mask.dtype != bool or mask.shape != (len(store),):
        raise UsageError(
            f"where must give one bool for each cut, but gave {mask.dtype} of shape {mask.shape}."
        )
    return mask
