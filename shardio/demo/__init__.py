"""`shardio demo`: make a small corpus, export it, train, stop, and resume exactly."""
