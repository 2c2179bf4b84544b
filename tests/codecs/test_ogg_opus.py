"""Our reading of Ogg Opus is FFmpeg's, by which the lengths in datasets are defined, however it is paged."""

import io
import random
import struct

import numpy as np
import pytest
import soundfile

from shardio.codecs import ogg
from shardio.codecs.reader import AudioReader, check
from shardio.codecs.streams.ffmpeg import Demuxer, OpusTrack
from shardio.codecs.streams.opus import OggTrack
from shardio.errors import CodecError

PACKET = 960


@pytest.fixture(scope="module")
def packets(voice):
    """The two headers, then 20 ms packets, of which some span several segments."""
    file = io.BytesIO()
    soundfile.write(file, voice, 48000, "OPUS", format="OGG", compression_level=0.3)
    found = [packet for _, some in ogg.packets(ogg.pages(file)) for packet in some]
    assert max(map(len, found[2:])) > 255
    return found


def page(number, flags, granule, segments, stream=7):
    head = struct.pack("<4sxBqII4xB", b"OggS", flags, granule, stream, number, len(segments))
    data = head + bytes(map(len, segments)) + b"".join(segments)
    return data[:22] + ogg._checksum(data) + data[26:]


def segments_of(packet):
    return [packet[at : at + 255] for at in range(0, len(packet) + 1, 255)]


def paged(packets, most=255, start=0, trim=0, ending="flag", rng=random):
    """Pages of up to `most` segments. The `ending` is a flag on the last, an empty page, or "none"."""
    head, tags, *audio = packets
    pages, left = [[ogg.FIRST, 0, [head]]], segments_of(tags)
    while left:
        pages.append([ogg.CONTINUED * (len(pages) > 1), -1 if left[255:] else 0, left[:255]])
        del left[:255]
    left, time = [segment for packet in audio for segment in segments_of(packet)], start
    while left:
        count = rng.randint(1, most)
        ended = sum(len(segment) < 255 for segment in left[:count])
        time += ended * PACKET
        pages.append([ogg.CONTINUED * (len(pages[-1][2][-1]) == 255), time if ended else -1, left[:count]])
        del left[:count]
    pages[-1][1] -= trim
    pages += [[0, time - trim, []]] * (ending == "empty")
    pages[-1][0] |= ogg.LAST * (ending != "none")
    return b"".join(page(number, *parts) for number, parts in enumerate(pages))


def contents(track):
    return track.head, list(track), track.padding


@pytest.mark.parametrize("ending", ["flag", "empty", "none"])
def test_packets_and_padding_are_those_that_ffmpeg_finds(packets, ending):
    rng, paddings = random.Random(0), set()
    for _ in range(150):
        head, tags, *audio = packets
        some = [head, tags + bytes(rng.choice([0, 0, 100_000])), *audio[: rng.choice([1, 2, 3, 20, 50])]]
        start, trim = rng.choice([0, 0, 1, 10**9]), rng.choice([0, 1, 500, PACKET, 1500, -300])
        data = paged(some, rng.choice([1, 3, 255]), start, min(trim, PACKET * len(some[2:])), ending, rng)
        ours = contents(OggTrack(io.BytesIO(data)))
        assert ours == contents(OpusTrack(Demuxer(io.BytesIO(data), "opus")))
        assert ours[1] == some[2:]
        paddings.add(ours[2])
    assert paddings >= ({0, 1, 500, PACKET} if ending == "flag" else {0})


def test_a_stream_that_starts_inside_a_packet_loses_just_that(packets):
    head, tags, *audio = packets
    rest = [b"tail", *segments_of(audio[1]), *segments_of(audio[2])]
    data = page(0, ogg.FIRST, 0, [head]) + page(1, 0, 0, segments_of(tags))
    data += page(2, ogg.CONTINUED, 2 * PACKET, rest)
    assert (
        list(OggTrack(io.BytesIO(data))) == list(OpusTrack(Demuxer(io.BytesIO(data), "opus"))) == audio[1:3]
    )


def test_the_first_of_several_streams_is_read(convert):
    single = convert("ffmpeg", "-map 0 -c:a libopus", "opus")
    double = convert("ffmpeg", "-map 0 -map 0 -c:a libopus -filter:a:1 volume=0", "opus")
    with AudioReader(single) as one, AudioReader(double) as other:
        np.testing.assert_array_equal(one.read().samples, other.read().samples)


def test_a_missing_header_or_an_empty_packet_is_an_error(packets):
    head, tags, *audio = packets
    for some, message in ([head, *audio], "header"), ([head, tags, audio[0], b"", audio[1]], "near byte"):
        with pytest.raises(CodecError, match=message):
            check(paged(some))
    with pytest.raises(CodecError, match="no audio"):
        check(paged([head, tags]))
