"""What lossy storage costs in accuracy: Whisper's word error rate beside the bytes that an hour takes.

python -m benchmarks.accuracy SPEECH

SPEECH is any source that `shardio export` reads, of transcribed English. The model comes from Hugging Face.
"""

import math
import tempfile
from pathlib import Path

import click
import jiwer
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import shardio

STEPS = [1 / 32, 1 / 8, 1 / 2, 2]
"""In natural-log units of power, as for the `fbank` presets."""
WHISPER_UNIT = 4 * math.log(10)
FRAMES = 3000


def stored_forms() -> dict[str, dict]:
    features = {"audio": "none", "features": "whisper"}
    return {
        "FLAC (exact features)": {"audio": "flac"},
        "Opus": {"audio": "opus"},
        **{f"features, step {step:g}": {**features, "feature_step": step / WHISPER_UNIT} for step in STEPS},
    }


def model_input(cut: shardio.Cut) -> torch.Tensor:
    """Padded to 30 s with what Whisper's own extractor makes of silence: 80 dB below the peak."""
    floor = max(float(cut.features.max()) - 2, -1.5)
    return torch.nn.functional.pad(cut.features.T, (0, FRAMES - len(cut.features)), value=floor)


@click.command(help=__doc__)
@click.argument("speech", type=click.Path(exists=True, path_type=Path))
@click.option("--model", "name", default="openai/whisper-tiny", show_default=True)
def main(speech: Path, name: str) -> None:
    processor = WhisperProcessor.from_pretrained(name)
    model = WhisperForConditionalGeneration.from_pretrained(name).eval()
    model.generation_config.max_length = 164
    normalise, exact = processor.tokenizer.normalize, None
    print(
        "| stored as | MB an hour | word errors | word error rate | transcripts changed |\n"
        + "| --- " * 5
        + "|"
    )
    for form, options in stored_forms().items():
        with tempfile.TemporaryDirectory() as folder:
            summary = shardio.export(speech, folder, sample_rate=16000, progress=False, **options)
            transforms = [] if "features" in options else [shardio.Fbank("whisper")]
            batches = shardio.ShardDataset(
                folder, max_cuts=10, shuffle=False, transforms=transforms, where=lambda c: c.duration <= 30
            )
            spoken, heard = {}, {}
            for batch in batches:
                inputs = torch.stack([model_input(cut) for cut in batch.cuts])
                tokens = model.generate(inputs, language="en", task="transcribe")
                texts = processor.batch_decode(tokens, skip_special_tokens=True)
                spoken.update(zip(batch.ids, map(normalise, batch.texts), strict=True))
                heard.update(zip(batch.ids, map(normalise, texts), strict=True))
        exact = exact or heard
        score = jiwer.process_words(list(spoken.values()), list(heard.values()))
        errors = score.substitutions + score.deletions + score.insertions
        changed = sum(heard[cut] != exact[cut] for cut in heard)
        size = summary.bytes / summary.hours / 1e6
        print(f"| {form} | {size:.1f} | {errors} | {score.wer:.2%} | {changed} of {len(heard)} |", flush=True)


if __name__ == "__main__":
    main()
