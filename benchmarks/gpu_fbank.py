"""Time Fbank on a GPU beside torchaudio, on padded batches of 600 s, and check it against the CPU.

python benchmarks/gpu_fbank.py
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch
import torchaudio
from torch import Tensor

from shardio import Fbank

RATE = 16000
BATCH_SECONDS = 600


def padded_batch(seconds: int) -> tuple[Tensor, Tensor]:
    """Noise, in cuts of up to `seconds`, with the few percent of padding that a planned batch has."""
    cuts, samples = BATCH_SECONDS // seconds, seconds * RATE
    lengths = torch.linspace(samples, 0.95 * samples, cuts).long()
    audio = 0.1 * torch.randn(cuts, samples, generator=torch.Generator().manual_seed(0))
    return audio * (torch.arange(samples) < lengths[:, None]), lengths


def contenders(audio: Tensor, lengths: Tensor) -> dict[str, Callable[[], object]]:
    ours, counts = Fbank().cuda(), lengths.tolist()
    mel = torchaudio.transforms.MelSpectrogram(RATE, 512, 400, 160, 20, 7600, n_mels=80).cuda()

    def kaldi() -> Tensor:
        options = {"num_mel_bins": 80, "snip_edges": False, "high_freq": -400}
        cuts = (row[None, :count] for row, count in zip(audio, counts, strict=True))
        features = [torchaudio.compliance.kaldi.fbank(cut, **options) for cut in cuts]
        return torch.nn.utils.rnn.pad_sequence(features, batch_first=True)

    return {
        "shardio.Fbank": lambda: ours(audio, lengths),
        "torchaudio kaldi.fbank (the same features; takes one cut a call)": kaldi,
        "torchaudio MelSpectrogram + log (no pre-emphasis, DC or lengths)": lambda: mel(audio).log(),
    }


def median_seconds(work: Callable[[], object], warm_ups: int = 5, runs: int = 30) -> float:
    times = []
    for _ in range(warm_ups + runs):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_ups:])


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA GPU.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, torchaudio {torchaudio.__version__}")
    for seconds in (12, 3):
        audio, lengths = padded_batch(seconds)
        errors = (Fbank()(audio.cuda(), lengths)[0].cpu() - Fbank()(audio, lengths)[0]).abs()
        print(f"\n{len(audio)} cuts of {seconds} s; from the CPU: {errors.max():.1e} at worst")
        for name, work in contenders(audio.cuda(), lengths.cuda()).items():
            torch.cuda.reset_peak_memory_stats()
            taken = median_seconds(work)
            print(f"  {taken * 1e3:8.2f} ms  {torch.cuda.max_memory_allocated() / 1e6:5.0f} MB  {name}")


if __name__ == "__main__":
    main()
