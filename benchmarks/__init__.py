"""shardio beside its peers: `python -m benchmarks --help`.

`rows/` says what is compared, `contenders/` how each library does the work, and `measure.py` how it is
timed. `corpora.py` and `copies.py` build the data; `report.py` and `chart.py` show the results.
"""
