"""Lhotse's `manifests` and `shar` folders, both of which hold `cuts`.

`storage` points to a cut's data. In the workers, `stored_arrays`, `pickles` and `render` load it.
"""
