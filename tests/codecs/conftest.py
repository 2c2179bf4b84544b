import subprocess

import numpy as np
import pytest
import soundfile


@pytest.fixture(scope="session")
def voice():
    """Three seconds of a gliding tone over noise, as int16 stereo at 16 kHz. The channels differ."""
    time = np.arange(48_011)[:, None] / 16000
    tone = np.sin(2 * np.pi * np.array([150, 230]) * time * (1 + time / 3)) * (1.2 + np.sin(7 * time))
    return (6000 * tone + np.random.default_rng(0).normal(0, 60, tone.shape)).astype(np.int16)


@pytest.fixture(scope="session")
def convert(program, voice, tmp_path_factory):
    """The path of `voice` as sox or FFmpeg writes it: through a pipe, if the options end in `-`."""
    folder = tmp_path_factory.mktemp("audio")
    source = folder / "voice.wav"
    soundfile.write(source, voice, 16000)
    made = {}

    def run(tool, options, suffix):
        if (tool, options, suffix) not in made:
            path = made[tool, options, suffix] = folder / f"{len(made)}.{suffix}"
            start = ["-R", source] if tool == "sox" else ["-v", "error", "-i", source]
            piped = options.endswith("-")
            command = [program(tool), *start, *options.split(), *([] if piped else [path])]
            output = subprocess.run(command, check=True, capture_output=True).stdout
            if piped:
                path.write_bytes(output)
        return made[tool, options, suffix]

    return run


@pytest.fixture(scope="session")
def ffmpeg_decode(program):
    """What FFmpeg's own program decodes from a file, as float64 `(frames, channels)`."""

    def run(path, channels):
        command = [program("ffmpeg"), "-v", "error", "-i", path, "-f", "f64le", "-"]
        return np.frombuffer(subprocess.run(command, check=True, capture_output=True).stdout).reshape(
            -1, channels
        )

    return run
