"""Log-mel features: `config` (settings) -> `filters` (weights) -> `logmel` (arithmetic) -> `fbank` (module).

`extract` gives other libraries' extractors the same interface.
"""
