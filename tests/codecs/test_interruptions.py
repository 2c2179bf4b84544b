"""libsndfile calls back into Python, where an exception must not get lost."""

import io
import signal

import numpy as np
import pytest
import soundfile

from shardio.codecs.audio import Audio, encode
from shardio.codecs.reader import AudioReader
from shardio.errors import CodecError


def test_ctrl_c_stops_the_writing_of_flac_and_harms_no_later_file(voice):
    audio = Audio.of(np.tile(voice, (20, 1)), 16000)
    expected = encode(audio, "flac").data
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for _ in range(10):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_VIRTUAL, 0.005)
                for _ in range(100):
                    assert encode(audio, "flac").data == expected
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert encode(audio, "flac").data == expected


@pytest.mark.parametrize("format", ["AIFF", "OGG"])
@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [(KeyboardInterrupt(), KeyboardInterrupt, None), (OSError(5, "disk failed"), CodecError, "disk failed")],
)
def test_a_failed_read_is_not_taken_for_the_files_end(voice, format, share, error, raised, message):
    class Failing(io.BytesIO):
        def readinto(self, buffer):
            if self.tell() + len(buffer) > share * size:
                raise error
            return super().readinto(buffer)

    file = io.BytesIO()
    soundfile.write(file, voice, 16000, format=format)
    size = len(file.getvalue())
    with pytest.raises(raised, match=message), AudioReader(Failing(file.getvalue())) as reader:
        reader.read()
