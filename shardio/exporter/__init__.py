"""From sources to shards. docs/export.md shows the steps.

`catalog` spills and shuffles the cuts, and divides them into tasks. `pipeline` has the `workers` `stage` them
and `pack` them into shards. `publish` writes the manifest. `job` keeps what a rerun needs. `run` joins them.
"""

from shardio.exporter.run import export
from shardio.exporter.tally import Summary

__all__ = ["Summary", "export"]
