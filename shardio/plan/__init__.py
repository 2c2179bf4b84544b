"""Planning an epoch: from the cuts' lengths to every rank's steps, with numpy alone and no I/O.

    corpus -> order (runs) -> shape (steps and rounds) -> stretch (windows) -> packing (batches)

Saved cursors point into these plans, so a plan must never change: only integers, correctly rounded float
arithmetic, our own hash and stable sorts are used, and the tests pin golden plans.
"""
