"""Bytes to audio and arrays, and back. docs/codecs.md specifies the formats."""
