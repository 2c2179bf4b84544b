"""The other end of `measure.call`: call one function, and print the figures that it returns."""

import importlib
import json
import sys

if __name__ == "__main__":
    name, arguments, options = json.loads(sys.argv[1])
    module, function = name.split(".")
    figures = getattr(importlib.import_module(f"benchmarks.contenders.{module}"), function)(
        *arguments, **options
    )
    print("\n" + json.dumps(figures or {}))
