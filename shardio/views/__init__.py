"""Looking at data. Only decoding a cut into tensors imports torch.

cuts (random access), filters (typed conditions), files (one cut as a file)
info (a dataset in figures), dry_run (an epoch in figures) -> terminal, page, player
"""
