"""Work on datasets that exist.

Adding a layer: `add` (from a function), `add_features` and `add_table`, each through an `addition`.
Indexing `foreign` tars in place: `adopt`, and `adopt_shard` for each shard.
Rebuilding an index: `rebuild` has `survey` find our tars, and `scan` read each.
Checking: `verify`.
"""
