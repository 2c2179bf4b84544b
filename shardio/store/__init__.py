"""The format (docs/format.md), and how to reach it.

What is stored: `manifest`, `columns`, `index`, `record`, `label` and `tar`.
Reading: `store`, over the `files` of a `local` or a `remote` dataset.
Writing: `writer`, into a `folder`, under a `lock`.
"""
