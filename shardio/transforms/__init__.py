"""Augmentation, one transform a file. Each is a pure function of a cut and a random key."""
