"""The format on disk (docs/format.md): manifest, columns, shard indexes and tars, and how to reach them."""
