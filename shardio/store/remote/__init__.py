"""Datasets behind a URL. Bytes are fetched onto a `shelf` of the cache or the `spool`, and read there.

files (what is wanted) -> depot (who fetches it, and where to) -> prefix (retries) -> a client (requests)
"""
