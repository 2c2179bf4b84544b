"""Which rank this process is."""

from __future__ import annotations

import os
import sys
from typing import Any, NamedTuple

from shardio.errors import UsageError
from shardio.plan.budget import MAX_WORLD_SIZE, is_whole

# Slurm's step variables, not SLURM_NTASKS: a batch script has that too, while it is only one process.
LAUNCHERS = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]


class Ranks(NamedTuple):
    rank: int
    world_size: int

    @staticmethod
    def given(rank: Any, world_size: Any) -> Ranks | None:
        if rank is None and world_size is None:
            return None
        if rank is None and world_size == 1:
            rank = 0
        if not (is_whole(world_size, 1, MAX_WORLD_SIZE) and is_whole(rank, 0, world_size - 1)):
            raise UsageError(
                f"Give rank and world_size together, with 0 <= rank < world_size <= {MAX_WORLD_SIZE}; "
                f"got rank={rank!r}, world_size={world_size!r}."
            )
        return Ranks(int(rank), int(world_size))

    @staticmethod
    def found() -> Ranks:
        """From torch.distributed, else from the launcher's variables, else one of one."""
        distributed = sys.modules.get("torch.distributed")
        if distributed and distributed.is_available() and distributed.is_initialized():
            return Ranks(distributed.get_rank(), distributed.get_world_size())
        for names in LAUNCHERS:
            values = [os.environ.get(name, "") for name in names]
            if all(value.isdigit() for value in values):
                return Ranks.given(*map(int, values)) or Ranks(0, 1)
        return Ranks(0, 1)
