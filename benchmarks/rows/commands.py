"""How long the command line takes to answer."""

from functools import partial

from benchmarks.copies import dataset
from benchmarks.measure import command
from benchmarks.race import race
from benchmarks.results import Goal, Line, Result, figure
from benchmarks.settings import Settings


def start_up(settings: Settings) -> Result:
    contenders = {
        "shardio --help": partial(command, "shardio", "--help"),
        "lhotse --help": partial(command, "lhotse", "--help"),
        "shardio info": partial(command, "shardio", "info", dataset(settings, "read")),
    }
    standings = race(settings, contenders)
    peer = figure(standings, "lhotse --help", "wall")
    shares = {"shardio --help": 0.2, "shardio info": 0.4}
    lines = [
        Line(n, "s", standings[n]["wall"], peer, Goal(share, at_most=True)) for n, share in shares.items()
    ]
    return Result(lines, {"commands": standings})
