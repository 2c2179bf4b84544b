"""The page and the notebook's markup, in a real browser."""

import base64
import io
import os
import re

import numpy as np
import pytest
import soundfile
import torch
from corpora import noise
from PIL import Image
from view_tools import HOSTILE, run

import shardio

FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking"
FLAGS += " disable-component-update disable-sync disable-dev-shm-usage mute-audio"
FLAGS += " autoplay-policy=no-user-gesture-required no-proxy-server"

PLAY = """
const [player, done] = arguments;
const bytes = Uint8Array.from(atob(player.src.split(",")[1]), letter => letter.charCodeAt(0));
const played = new Promise(resolve => player.ontimeupdate = () => player.currentTime > 0 && resolve());
Promise.all([new OfflineAudioContext(1, 1, 16000).decodeAudioData(bytes.buffer), player.play(), played]).then(
    ([got]) => done([player.duration, got.numberOfChannels, [...got.getChannelData(0).slice(0, 16000)]]),
    error => done(String(error)),
);
"""


@pytest.fixture(scope="module")
def browser(program, tmp_path_factory):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    flags = [*FLAGS.split(), f"user-data-dir={tmp_path_factory.mktemp('profile')}"]
    flags.append("host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1")
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver"))) as browser:
        yield browser


def select(browser, selector):
    return browser.find_elements("css selector", selector)


def assert_is_inert_and_whole(browser):
    assert browser.title != "run" and not select(
        browser, "script, [onerror], [href], [src]:not([src^='data:'])"
    )
    assert all(image.get_property("naturalWidth") for image in select(browser, "img"))
    assert browser.get_log("browser") == []


def test_the_page_plays_its_cuts_and_keeps_text_as_text(browser, odd, tmp_path):
    run("info", odd, "--html", tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    assert_is_inert_and_whole(browser)
    assert select(browser, "h1")[0].text == str(odd)
    transcripts = [element.text for element in select(browser, ".transcript")]
    assert transcripts[0] == HOSTILE and transcripts[1].startswith("one\ntwo\n")
    assert len(select(browser, "img")) == 5 and len(select(browser, ".warning")) == 6
    assert (
        all(plot.size["height"] > 20 for plot in select(browser, "svg")) and len(select(browser, "svg")) == 3
    )
    played = [browser.execute_async_script(PLAY, player) for player in select(browser, "audio")]
    assert [result[:2] for result in played] == [[1, 1], [0.05, 1], [30, 1], [0.5, 2], [1, 1]]
    assert np.allclose(played[4][2], noise(3, 16000) / 32768, atol=1e-4)


def test_notebook_markup_is_safe_without_the_pages_policy(browser, odd, tmp_path):
    dataset = shardio.ShardDataset(odd, max_cuts=9, sample_rate=16000, where=lambda c: c.channels == 1)
    shown = [shardio.open(odd)[HOSTILE], next(iter(dataset)), shardio.dry_run(dataset, world_size=6)]
    markup = '<meta charset="utf-8">' + "".join(item._repr_html_() for item in shown)
    (tmp_path / "cell.html").write_text(markup, encoding="utf-8")
    browser.get((tmp_path / "cell.html").as_uri())
    assert_is_inert_and_whole(browser)
    assert select(browser, ".transcript")[0].text == HOSTILE and not select(browser, "td b")
    assert [len(plot.find_elements("css selector", "rect")) for plot in select(browser, "svg")] == [4, 6]
    assert [browser.execute_async_script(PLAY, player)[0] for player in select(browser, "audio")] == [
        1,
        30,
        0.05,
    ]


def embedded(markup, kind):
    return [
        io.BytesIO(base64.b64decode(data)) for data in re.findall(f'"data:{kind};base64,([^"]*)"', markup)
    ]


def test_a_tone_is_a_line_at_its_frequency(odd, tmp_path):
    run("get", odd, HOSTILE, "-o", tmp_path / "cut.html")
    (picture,) = embedded((tmp_path / "cut.html").read_text(encoding="utf-8"), "image/png")
    rows = np.asarray(Image.open(picture).convert("L")).mean(axis=1)[::-1]
    assert rows.argmax() / (len(rows) - 1) * 4000 == 1000


@pytest.mark.parametrize(
    ("values", "players", "pictures"),
    [
        ({}, 0, 0),
        ({"audio": "a.wav"}, 0, 0),
        ({"audio": np.zeros(0, np.int16)}, 0, 0),
        ({"audio": np.zeros(9, np.int64)}, 0, 0),
        ({"audio": np.zeros(1, np.int16)}, 1, 1),
        ({"audio": torch.full((6, 900), torch.nan, dtype=torch.bfloat16, requires_grad=True)}, 1, 1),
        ({"features": torch.full((9, 80), -torch.inf)}, 0, 1),
        ({"features": torch.arange(9)}, 0, 0),
    ],
)
def test_any_cut_can_be_shown(values, players, pictures):
    markup = shardio.Cut("a", sample_rate=16000, **values)._repr_html_()
    assert [soundfile.info(file).samplerate for file in embedded(markup, "audio/wav")] == [16000] * players
    assert [Image.open(file).convert("L").mode for file in embedded(markup, "image/png")] == ["L"] * pictures
