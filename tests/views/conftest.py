import numpy as np
import pytest
from corpora import noise
from view_tools import HOSTILE, UNRULY

import shardio


@pytest.fixture(scope="session")
def odd(tmp_path_factory):
    """Five cuts, each with something that a viewer could trip over."""
    tone = (8000 * np.sin(2 * np.pi * 1000 * np.arange(8000) / 8000)).astype(np.int16)
    cuts = [
        shardio.Cut(HOSTILE, audio=tone, sample_rate=8000, text=HOSTILE, speaker=HOSTILE, language="en-US"),
        shardio.Cut(UNRULY, audio=noise(1, 800), sample_rate=16000, text=UNRULY, speaker=UNRULY),
        shardio.Cut("long", audio=np.tile(tone, 70), sample_rate=8000, speaker="0042", custom={"ok": True}),
        shardio.Cut("stereo", audio=noise(2, 44100).reshape(2, -1), sample_rate=44100, text="Straße می‌روم"),
        shardio.Cut("7", audio=noise(3, 16000), sample_rate=16000, text="Cafe\u0301", speaker="42"),
    ]
    folder = tmp_path_factory.mktemp("odd") / "<b>shards"
    shardio.export(cuts, folder, cuts_per_shard=2, shuffle=False, jobs=1, progress=False)
    return folder


@pytest.fixture(scope="session")
def other(tmp_path_factory):
    """Cuts 200 to 239, without features, in a folder whose name looks like a weight."""
    from corpora import make_cuts

    folder = tmp_path_factory.mktemp("other") / "part=2"
    shardio.export(make_cuts(40, first=200), folder, cuts_per_shard=16, jobs=1, progress=False)
    return folder
