"""Opus, decoded straight to the rate that is wanted.

FFmpeg always decodes Opus at 48 kHz, and libsndfile's build of libopus is slow. So we call the libopus
that PyAV carries, packet by packet.
"""

import ctypes
import itertools
import struct
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_void_p
from functools import cache
from typing import BinaryIO, Protocol

import numpy as np

from shardio.codecs import ogg
from shardio.codecs.resample import resample_blocks
from shardio.codecs.streams.base import BLOCK_SAMPLES, ForwardStream
from shardio.errors import CodecError

RATES = (8000, 12000, 16000, 24000, 48000)
_CLOCK = 48000  # containers count Opus samples at this rate
_LONGEST_PACKET = 5760
_HEAD = struct.Struct("<9xBHIhB")  # channels, samples to skip, original rate, gain, channel mapping


def native_rate(rate: int) -> int:
    """The lowest of Opus's own rates that holds audio of this rate, or else its highest."""
    return next((native for native in RATES if native >= rate), _CLOCK)


class Track(Protocol):
    """The packets of audio in a container."""

    head: bytes
    position: int
    """The byte near which the latest packet lies."""
    padding: int
    """The samples, at 48 kHz, by which the last packet overhangs the audio. Known once that has come."""

    def __iter__(self) -> Iterator[bytes]: ...

    def close(self) -> None: ...


class OggTrack:
    """An Ogg file's only stream. PyAV would add a fifth to the time, with its object for each packet."""

    def __init__(self, file: BinaryIO) -> None:
        self.position = self.padding = 0
        self._packets = itertools.chain.from_iterable(self._by_page(file))
        self.head = next(self._packets, b"")
        if not next(self._packets, b"").startswith(b"OpusTags"):
            raise CodecError("the Opus header is damaged")

    def __iter__(self) -> Iterator[bytes]:
        return self._packets

    def close(self) -> None:
        """The file is the caller's."""

    def _by_page(self, file: BinaryIO) -> Iterator[list[bytes]]:
        start = 0
        for page, packets in ogg.packets(ogg.pages(file)):
            self.position, self.padding = page.position, 0
            if not all(packets):
                raise CodecError(f"the Opus audio is damaged near byte {page.position}")
            if page.flags & ogg.LAST:
                lengths = [_libopus().opus_packet_get_nb_samples(p, len(p), _CLOCK) for p in packets]
                self.padding = max(min(start + sum(lengths) - page.granule, lengths[-1]), 0)
            start = page.granule
            yield packets


class OpusStream(ForwardStream):
    """Decodes at `rate`; without one, at the native rate for what the encoder was given."""

    lossy, bits, dtype = True, 0, np.dtype(np.float32)

    def __init__(self, track: Track, rate: int | None) -> None:
        self._track, head = track, track.head
        if len(head) < _HEAD.size:
            raise CodecError("the Opus header is missing")
        self.channels, skip, original, gain, mapped = _HEAD.unpack_from(head)
        self.rate = rate or native_rate(original or _CLOCK)
        self._native = native_rate(self.rate)
        self._gain = np.float32(10 ** (gain / 5120))
        layout = head[_HEAD.size :] if mapped else bytes([1, max(self.channels - 1, 0), 0, 1])
        self._decoder = _new_decoder(self._native, self.channels, layout)
        blocks = self._decode(skip)
        super().__init__(resample_blocks(blocks, self._native, self.rate, self.channels))

    def close(self) -> None:
        self._track.close()

    def _decode(self, lead_in: int) -> Iterator[np.ndarray]:
        """Blocks without the encoder's lead-in, and without the padding in the last packet."""
        decode, decoder = _libopus().opus_multistream_decode_float, ctypes.addressof(self._decoder)
        size = BLOCK_SAMPLES // self.channels
        buffer = np.empty((size + _LONGEST_PACKET, self.channels), np.float32)
        address, stride = buffer.ctypes.data, buffer.strides[0]
        factor = _CLOCK // self._native
        filled, skip = 0, lead_in // factor
        for packet in self._track:
            if filled >= size:
                yield buffer[skip:filled] * self._gain
                filled, skip = 0, max(skip - filled, 0)
            frames = decode(decoder, packet, len(packet), address + filled * stride, _LONGEST_PACKET, 0)
            if frames < 0:
                raise CodecError(f"the Opus audio is damaged near byte {self._track.position}")
            filled += frames
        if filled:
            padding = -(-(self._track.padding + lead_in % factor) // factor)
            yield buffer[skip : max(filled - padding, 0)] * self._gain


def _new_decoder(rate: int, channels: int, layout: bytes) -> ctypes.Array:
    """A decoder in memory that Python owns. `layout` is: streams, stereo streams, each channel's source."""
    opus = _libopus()
    size = opus.opus_multistream_decoder_get_size(*layout[:2]) if len(layout) >= 2 + channels else 0
    decoder = ctypes.create_string_buffer(size)
    if not size or opus.opus_multistream_decoder_init(decoder, rate, channels, *layout[:2], layout[2:]):
        raise CodecError("the Opus header is damaged")
    return decoder


@cache
def _libopus() -> ctypes.CDLL:
    import av

    library = ctypes.CDLL(av._core.__file__)  # a look-up also searches the libraries that this one loads
    if not hasattr(library, "opus_multistream_decode_float"):
        raise CodecError(
            "this build of PyAV has no libopus. Install its wheel: `pip install --only-binary av av`"
        )
    library.opus_multistream_decoder_init.argtypes = [c_void_p, c_int, c_int, c_int, c_int, c_char_p]
    library.opus_multistream_decode_float.argtypes = [c_void_p, c_char_p, c_int, c_void_p, c_int, c_int]
    return library
