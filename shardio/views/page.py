"""Pages that are one file each, and run no script."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from shardio.store.store import Store
from shardio.views import player, terminal
from shardio.views.epoch import Batches, Figures
from shardio.views.files import Fetched
from shardio.views.info import Info, Values
from shardio.views.plots import Bar, as_text, bars, plan_grid
from shardio.views.text import hours_in_words
from shardio.words import size_in_words

EXAMPLES = 5

_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 920px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.4em } h2 { font-size: 1.1em; margin: 1.4em 0 .4em }
.plots { display: flex; flex-wrap: wrap; gap: 0 2em }
.warning { border-left: 4px solid #d98a1f; background: #d98a1f22; padding: .4em .8em; margin: .5em 0 }
.cut { border-top: 1px solid #8884; padding-top: .8em }
"""


def dataset_page(store: Store, info: Info) -> str:
    plots: dict[str, list[Bar]] = {
        "Cuts by duration": [(terminal.bin_label(b), b.cuts, f"{b.cuts:,}") for b in info.duration.histogram],
        "Speakers with the most hours": _hours(info.speakers),
        "Languages": _hours(info.languages),
        "Sample rates": _hours(info.sample_rates),
        "Size by field": [(name, f.bytes, size_in_words(f.bytes)) for name, f in info.fields.items()],
    }
    figures = (
        f"<div><h2>{name}</h2>{bars(name, rows)}</div>" for name, rows in plots.items() if len(rows) > 1
    )
    positions = np.unique((2 * np.arange(EXAMPLES) + 1) * len(store) // (2 * EXAMPLES)).tolist()
    examples = (Fetched(store, store.cut(position, ["audio", "features"])) for position in positions)
    body = [
        f"<h1>{as_text(info.dataset)}</h1>",
        _table(terminal.info_rows(info)),
        *_warnings(info.warnings),
        f'<div class="plots">{"".join(figures)}</div>',
        "<h2>Some cuts</h2>",
        *map(_card, examples),
    ]
    return _page(info.dataset, body)


def cut_page(fetched: Fetched) -> str:
    return _page(fetched.stored.record().id, [_card(fetched)])


def plan_html(figures: Figures, batches: Batches) -> str:
    """For a notebook, so not a whole page."""
    return "".join([plan_grid(batches), _table(terminal.figures_rows(figures)), *_warnings(figures.warnings)])


def _card(fetched: Fetched) -> str:
    members = fetched.stored.members
    sound = fetched.audio(seconds=player.SECONDS) if "audio" in members else None
    features = fetched.array("features") if "features" in members else None
    return player.card(fetched.stored.record().to_cut(), sound, features)


def _hours(values: Values) -> list[Bar]:
    return [(str(share.value), share.hours, hours_in_words(share.hours)) for share in values.top]


def _table(rows: terminal.Rows) -> str:
    cell = "text-align:left;vertical-align:top;padding:1px 1.5em 1px 0"
    lines = (
        f'<tr><th style="{cell};white-space:pre">{as_text(label)}</th>'
        f'<td style="{cell}">{as_text(text)}</td></tr>'
        for label, text in rows
    )
    return f"<table>{''.join(lines)}</table>"


def _warnings(lines: Iterable[str]) -> list[str]:
    return [f'<p class="warning">{as_text(line)}</p>' for line in lines]


def _page(title: str, body: Sequence[str]) -> str:
    head = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{as_text(title)}</title><style>{_STYLE}</style><body>",
    ]
    return "\n".join([*head, *body, "</body></html>\n"])
