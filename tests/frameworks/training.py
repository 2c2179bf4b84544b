"""What the frameworks' tests have in common."""

import itertools
from dataclasses import dataclass, field

import shardio

ALL = sorted(f"cut-{number}" for number in range(150))


@dataclass
class Run:
    """What one rank saw: the ids in each step, and in each validation."""

    steps: list = field(default_factory=list)
    validations: list = field(default_factory=list)
    weights: list = field(default_factory=list)


def build(shards, **options):
    return shardio.ShardDataset(shards, **{"max_duration": 15, "fields": ["features"], **options})


def planned(shards, steps, rank=0, world_size=1, **options):
    """The ids in a rank's first steps, with no framework in the way."""
    dataset = build(shards, rank=rank, world_size=world_size, repeat=True, fields=[], **options)
    return [batch.ids for batch in itertools.islice(dataset, steps)]


def epoch_length(shards, world_size):
    return len(build(shards, rank=0, world_size=world_size))


def cuts_in(runs, steps=slice(None)):
    return sorted(cut for run in runs for ids in run.steps[steps] for cut in ids)


def weights_of(model):
    return [value.flatten().tolist() for value in model.state_dict().values()]
