"""The rows of the table, by name. Each takes the settings and gives a Result."""

from benchmarks.rows import batching, commands, export, features, formats, loading, remote, scale, ways

USUAL = {
    "flac": loading.flac,
    "zstd": loading.zstd,
    "on-the-fly": loading.on_the_fly,
    "augmented": loading.augmented,
    "stored": loading.stored,
    "size": features.size,
    "fbank": features.fbank,
    "export": export.audio,
    "export-fbank": export.with_fbank,
    "http": remote.http,
    "memory": scale.memory,
    "resume": scale.resume,
    "40-million": scale.forty_million,
    "padding": batching.padding,
    "batch-mates": batching.batch_mates,
    "commands": commands.start_up,
}
OPT_IN = {
    "formats": formats.loading,
    "export-formats": formats.exporting,
    "workers": ways.workers,
    "single-cuts": ways.single_cuts,
    "ways": ways.others,
    "growth": commands.growth,
    "billion": scale.billion,
    "export-memory": export.memory,
}
"""These take minutes and gigabytes each."""

ROWS = USUAL | OPT_IN
