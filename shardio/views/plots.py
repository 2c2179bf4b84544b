"""Pictures as markup that needs no other file: SVG plots, and spectrograms as PNG."""

from __future__ import annotations

import base64
import struct
import zlib
from collections.abc import Sequence
from html import escape

import numpy as np

from shardio.views.epoch import Batches
from shardio.views.text import one_line

ACCENT = "#3b7fc4"
WIDTH = 440
MAX_COLUMNS = 1200
DECIBELS = 80
_RAMP = np.array([(8, 10, 40), (40, 60, 130), (30, 140, 150), (130, 205, 90), (253, 240, 120)])
_PALETTE = np.array([np.interp(np.linspace(0, 4, 256), range(5), part) for part in _RAMP.T], np.uint8).T

Bar = tuple[str, float, str]
"""A label, a length, and that length in words."""


def as_text(value: object) -> str:
    """Markup that shows the value and does nothing else, in an element or an attribute."""
    return escape(one_line(str(value)))


def data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def bars(title: str, rows: Sequence[Bar]) -> str:
    """One bar a row, with its label to the left and its figure to the right."""
    left, most = 12 + 7 * min(22, max(len(label) for label, _, _ in rows)), max(row[1] for row in rows) or 1
    parts = []
    for number, (label, length, words) in enumerate(rows):
        y, width = 20 * number, max((WIDTH - left - 90) * length / most, length > 0)
        parts += [
            f"<g><title>{as_text(label)}: {as_text(words)}</title>",
            _label(left - 6, y + 13, label if len(label) <= 22 else f"{label[:21]}…", "end"),
            f'<rect x="{left}" y="{y + 2}" width="{width:.1f}" height="15" fill="{ACCENT}"/>',
            _label(left + width + 6, y + 13, words, "start"),
            "</g>",
        ]
    return _svg(title, WIDTH, 20 * len(rows), parts)


def plan_grid(batches: Batches) -> str:
    """A row for each rank and a cell for each step, coloured by the batch's longest cut."""
    ranks, steps = batches.cuts.shape
    cell, real = min(36, 840 // steps), batches.longest[batches.cuts > 0]
    low, high = real.min(), real.max()
    parts = [_label(50, 26 * rank + 35, f"rank {rank}", "end") for rank in range(ranks)]
    parts += [_label(56 + cell * (step + 0.5), 12, step) for step in range(0, steps, 1 if cell > 24 else 5)]
    parts.append(_label(50, 12, "step", "end"))
    for (rank, step), count in np.ndenumerate(batches.cuts.astype(int)):
        longest, x, y = batches.longest[rank, step], 56 + cell * step, 26 * rank + 18
        level = round(255 * (longest - low) / (high - low or 1))
        colour = f"#{_PALETTE[level].tobytes().hex()}" if count else "#999"
        words = f"{count} cuts of up to {longest:.2f} s" if count else "no cut of its own"
        parts += [
            f"<g><title>rank {rank}, step {step}: {words}</title>",
            f'<rect x="{x}" y="{y}" width="{cell - 2}" height="24" rx="2" fill="{colour}"/>',
            _label(x + cell / 2 - 1, y + 16, count, fill="#000" if level > 150 else "#fff") * (cell > 24),
            "</g>",
        ]
    numbers = " Number: its cuts." * (cell > 24)
    legend = f"Colour: the batch's longest cut, from {low:.1f} s (dark) to {high:.1f} s (light).{numbers}"
    parts.append(_label(56, 26 * ranks + 34, legend, "start"))
    return _svg("Batches by rank and step", max(56 + cell * steps, 640), 26 * ranks + 40, parts)


def spectrogram(samples: np.ndarray, rate: int) -> np.ndarray:
    """Decibels, `(frames, bins)`, of mono samples."""
    size = max(16, round(0.025 * rate))
    padded = np.pad(np.nan_to_num(samples), (size // 2, size - size // 2))
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)
    frames = frames[:: max(1, size // 5, len(frames) // MAX_COLUMNS)]
    decibels = 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(size))) + 1e-9)
    return np.maximum(decibels, decibels.max() - DECIBELS)


def heat_map(values: np.ndarray) -> str:
    """The URL of a PNG of `(frames, bins)`, with time running right and the first bin at the bottom."""
    values = values[:: max(1, len(values) // MAX_COLUMNS)].astype(np.float64).T[::-1]
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [1, 100]) if finite.size else (0, 1)
    levels = np.clip(np.nan_to_num((values - low) / (high - low or 1)), 0, 1) * 255
    rows = np.pad(levels.astype(np.uint8), ((0, 0), (1, 0)))  # each row opens with its filter: none
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", *values.shape[::-1], 8, 3, 0, 0, 0),
        b"PLTE" + _PALETTE.tobytes(),
        b"IDAT" + zlib.compress(rows.tobytes()),
        b"IEND",
    )
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return data_url("image/png", b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def _label(x: float, y: float, text: object, anchor: str = "middle", fill: str = "currentColor") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" fill="{fill}">{as_text(text)}</text>'


def _svg(title: str, width: int, height: int, parts: Sequence[str]) -> str:
    return (
        f'<svg role="img" aria-label="{as_text(title)}" viewBox="0 0 {width} {height}" width="{width}" '
        f'style="max-width:100%;height:auto;font:12px sans-serif">{"".join(parts)}</svg>'
    )
