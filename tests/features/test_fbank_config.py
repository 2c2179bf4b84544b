import json
import subprocess
import sys

import numpy as np
import pytest

from shardio import UsageError
from shardio.features.config import FbankConfig, feature_config


def test_settings_need_no_torch():
    code = "import sys, shardio.features.config; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "preset"), [("fbank", "lhotse"), ("fbank-kaldi", "kaldi"), ("whisper", "whisper")]
)
def test_export_names_and_the_trip_through_json(name, preset):
    config = feature_config(name).at(16000)
    assert config == FbankConfig.of(preset, sample_rate=np.int32(16000))
    assert feature_config(json.loads(json.dumps(config.to_dict()))) == config == feature_config(config)


def test_a_file_saved_on_windows(tmp_path):
    path = tmp_path / "mel.json"
    path.write_bytes(b'\xef\xbb\xbf{\r\n"preset": "kaldi",\r\n"num_bins": 40, "low_freq": 60}')
    expected = FbankConfig.of("kaldi", num_bins=40, low_freq=60.0)
    assert feature_config(path) == feature_config(str(path)) == expected


@pytest.mark.parametrize("content", [b"", b"[80]", b"{num_bins: 40}", b'{"bins": 40}', "{}".encode("utf-16")])
def test_a_bad_file_is_named(tmp_path, content):
    (tmp_path / "mel.json").write_bytes(content)
    with pytest.raises(UsageError, match=r"mel\.json: "):
        feature_config(tmp_path / "mel.json")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(UsageError, match="fbank, fbank-kaldi, whisper"):
        feature_config("mfcc")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "htk"}, "lhotse, kaldi, whisper"),
        ({"num_mel_bins": 40}, "no option 'num_mel_bins'.*num_bins"),
        ({"num_bins": 0}, "num_bins"),
        ({"frame_shift": 10}, "frame_shift.*seconds"),
        ({"frame_shift": 0.05}, "no longer than a frame"),
        ({"frame_shift": 1e-6}, "at least one sample"),
        ({"window": "square"}, "window"),
        ({"high_freq": 7600}, "within 0 to 4000 Hz"),
        ({"high_freq": float("nan")}, "high_freq"),
        ({"preset": "whisper", "sample_rate": 8000}, "16000 Hz only"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(UsageError, match=message):
        FbankConfig.of(**options).at(8000)


def test_frames_of_ints_and_unsigned_arrays():
    config = FbankConfig.of("kaldi")
    samples, frames = [0, 1, 399, 400, 559, 560, 2**32 - 1], [0, 0, 0, 1, 1, 2, 26_843_544]
    assert [config.num_frames(n) for n in samples] == frames
    assert config.num_frames(np.array(samples, np.uint32)).tolist() == frames
    assert [config.num_frames(n) for n in np.array(samples, np.uint32)] == frames


def test_the_storage_step_is_the_same_in_decibels():
    decibels = FbankConfig.of().step * 10 / np.log(10)
    assert FbankConfig.of().step == 1 / 32
    assert FbankConfig.of("whisper").step * 40 == pytest.approx(decibels)
