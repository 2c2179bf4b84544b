"""Other tools' formats (`convert` and its `to_*` writers) and interfaces (`huggingface`, `icefall`)."""
