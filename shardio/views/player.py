"""A cut or a batch as markup, for notebooks and pages. Styles are inline, so that they touch nothing else."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardio.codecs.pcm import Audio
from shardio.codecs.writers import write_wav
from shardio.cut import Cut
from shardio.errors import CodecError
from shardio.views.plots import as_text, bars, data_url, heat_map, spectrogram
from shardio.words import counted

SECONDS = 30
"""A notebook or a page embeds no more of a cut than this."""
CHARACTERS = 2000
BATCH_BARS = 24

_DIM = 'style="opacity:.7;font-size:.85em"'


def cut_html(cut: Cut) -> str:
    """Audio that is still a path or a file's bytes, as before an export, is left out."""
    arrays, sound = cut.arrays(), None
    if "audio" in arrays and cut.sample_rate and 0 not in cut.audio.shape:
        with contextlib.suppress(CodecError):  # an array that is no audio
            sound = Audio.of(_numpy(cut.audio[..., : SECONDS * cut.sample_rate]).T, cut.sample_rate)
    return card(cut, sound, _numpy(cut.features) if "features" in arrays else None)


def batch_html(title: str, cuts: Sequence[Cut]) -> str:
    """The cuts' lengths, whose ragged edge is the padding, and then the longest and the shortest cut."""
    shown = np.unique(np.linspace(0, len(cuts) - 1, BATCH_BARS).round().astype(int))
    rows = [(cuts[row].id, cuts[row].duration, f"{cuts[row].duration:.2f} s") for row in shown]
    some = f"<div {_DIM}>{len(rows)} of its {len(cuts)} cuts</div>" * (len(rows) < len(cuts))
    players = "".join(cut_html(cuts[row]) for row in sorted({0, len(cuts) - 1}))
    return (
        f"<div><p><code>{as_text(title)}</code></p>{bars('Durations of the cuts', rows)}{some}{players}</div>"
    )


def card(cut: Cut, sound: Audio | None, features: np.ndarray | None) -> str:
    facts = [
        f"{cut.duration:.2f} s" if cut.duration else None,
        cut.speaker and f"speaker {cut.speaker}",
        cut.language,
    ]
    parts = [
        f"<div><b><bdi>{as_text(cut.id)}</bdi></b> "
        f"<span {_DIM}>{' · '.join(as_text(fact) for fact in facts if fact)}</span></div>"
    ]
    if cut.text:
        lines = (cut.text[:CHARACTERS] + "…" * (len(cut.text) > CHARACTERS)).splitlines()
        parts.append(
            f'<p class="transcript" dir="auto" style="margin:.3em 0">{"<br>".join(map(as_text, lines))}</p>'
        )
    if sound:
        parts.append(_player(sound, is_whole=cut.duration <= SECONDS))
    if features is not None and features.ndim == 2 and features.size:
        parts.append(_figure(features, f"Features: {counted(len(features), 'frame')} of {features.shape[1]}"))
    # The classes keep Jupyter from reading the text between two dollar signs as TeX.
    style = "max-width:900px;margin:1em 0;overflow-wrap:anywhere"
    return f'<div class="cut tex2jax_ignore mathjax_ignore" style="{style}">{"".join(parts)}</div>'


def _player(sound: Audio, is_whole: bool) -> str:
    floats = Audio.of(np.nan_to_num(sound.to_float32()), sound.rate)
    mono = floats.mix()
    caption = (
        f"Spectrogram: {'' if is_whole else 'the first '}{sound.frames / sound.rate:.2f} s, "
        f"0 to {sound.rate / 2000:g} kHz" + f", the mean of {sound.channels} channels" * (sound.channels > 1)
    )
    url = data_url("audio/wav", write_wav((floats if sound.channels <= 2 else mono).quantize(16)))
    player = f'<audio controls src="{url}" style="width:100%;height:36px"></audio>'
    return player + _figure(spectrogram(mono.samples[:, 0], sound.rate), caption)


def _figure(values: np.ndarray, caption: str) -> str:
    style = "display:block;width:100%;height:110px;margin:4px 0 0"
    return f'<img alt="{caption}" src="{heat_map(values)}" style="{style}"><div {_DIM}>{caption}</div>'


def _numpy(array: Any) -> np.ndarray:
    """A tensor may be on a GPU, or of a float type that numpy lacks."""
    if isinstance(array, np.ndarray):
        return array
    return (array.float() if array.is_floating_point() else array).numpy(force=True)
