"""What layers and their files are called, and what the tars of an added layer say of themselves."""

from __future__ import annotations

import re

from shardio.store.label import Label
from shardio.store.manifest import BASE_LAYER, Shard

STEM = re.compile(
    r"(?P<layer>[a-z0-9_~]+)"
    r"(?P<shard>(?:-v(?P<series>[0-9]{1,9}))?(?:-p(?P<part>[0-9]{1,9}))?-(?P<number>[0-9]{6,12}))"
)
"""A tar's name less `.tar`. The `shard` part is the same in all layers of a shard."""

_GENERATION = re.compile(r"(.+)~([0-9]{1,9})")


class AddedLabel(Label, frozen=True, kw_only=True):
    """With the defaults, it is the label of a tar that an export wrote."""

    covers: int = 0
    """The shards that the dataset had. Each of them got a tar of this layer."""
    base: str = ""
    """The `identity` of the shard that the tar belongs to."""


def identity(shard: Shard) -> str:
    base = shard.layers[BASE_LAYER]
    return (base.tar or base.index).checksum


def name_of(shard: Shard, number: int) -> str:
    """What follows the layer in the names of a shard's files."""
    match = STEM.fullmatch(shard.layers[BASE_LAYER].index.path.removeprefix("index/").removesuffix(".idx"))
    return match["shard"] if match else f"-{number:06d}"


def layer_name(family: str, generation: int) -> str:
    """A field that is replaced moves from `tokens` to `tokens~2`, so that no file is ever written twice."""
    return family if generation == 1 else f"{family}~{generation}"


def lineage(layer: str) -> tuple[str, int]:
    """The reverse of `layer_name`. The base layer comes before all others."""
    match = _GENERATION.fullmatch(layer)
    return (match[1], int(match[2])) if match else (layer, int(layer != BASE_LAYER))
