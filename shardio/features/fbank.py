"""Log-mel features as one torch module: at export, in the loader's workers, and in a training loop."""

from typing import Any

import torch
from torch import Tensor

from shardio.errors import UsageError
from shardio.features import cuda
from shardio.features.config import FbankConfig
from shardio.features.logmel import log_mel

_CPU = torch.device("cpu")


class Fbank(torch.nn.Module):
    """Log-mel features as Lhotse, Kaldi or Whisper computes them, on CPU or GPU.

    >>> ShardDataset("shards/", max_duration=600, transforms=[Fbank()])        # in the workers
    >>> features, lengths = Fbank("kaldi")(batch.audio, batch.audio_lengths)   # in a training loop

    The options are the fields of `FbankConfig`. Audio is in -1..1 for every preset. The work is done in
    float32 on the audio's device, whatever a parent model has been cast or moved to.
    """

    def __init__(self, preset: str | FbankConfig = "lhotse", **options: Any) -> None:
        super().__init__()
        base = preset.to_dict() if isinstance(preset, FbankConfig) else {"preset": preset}
        self.config = FbankConfig.of(**{**base, **options})
        # Follows `.half()` and `.to(dtype)`, so that `forward` gives what the next layer takes.
        self._like: Tensor
        self.register_buffer("_like", torch.empty(0, dtype=torch.float32), persistent=False)

    def extra_repr(self) -> str:
        usual = FbankConfig.of(self.config.preset).to_dict()
        changed = [
            f"{name}={value!r}" for name, value in self.config.to_dict().items() if value != usual[name]
        ]
        return ", ".join([repr(self.config.preset), *changed])

    @property
    def num_bins(self) -> int:
        return self.config.num_bins

    @property
    def silence(self) -> float:
        """The value that pads a batch of these features."""
        return self.config.silence

    def num_frames(self, samples: Any, rate: int) -> Any:
        """The frames in so many samples (an int or an array) at `rate`."""
        return log_mel(self.config, rate, _CPU).config.num_frames(samples)

    def extract(self, audio: Tensor, rate: int, out: Tensor | None = None) -> Tensor:
        """The float32 `(frames, bins)` features of one cut. With `out`, they fill its first rows."""
        audio = _checked(audio, "(samples,)", 1)
        compute = log_mel(self.config, rate, audio.device)
        count, bins = compute.config.num_frames(audio.shape[0]), self.config.num_bins
        if out is None:
            out = audio.new_empty(count, bins)
        elif out.ndim != 2 or out.shape[0] < count or out.shape[1] != bins or out.dtype != torch.float32:
            raise UsageError(f"out must be float32, ({count}, {bins}), not {out.dtype}, {tuple(out.shape)}.")
        elif out.shape[0] > count:
            out = out[:count]
        if count:
            compute(audio.unsqueeze(0), out.unsqueeze(0))
        return out

    def forward(self, audio: Tensor, lengths: Any = None) -> tuple[Tensor, Tensor]:
        """Features `(cuts, frames, bins)` and their lengths, from padded audio `(cuts, samples)` and its own.

        Each row gets what that cut would get alone, then `silence`. One cut, `(samples,)`, gives
        `(frames, bins)`. The audio is taken to be at 16 kHz, unless `sample_rate` was given.
        """
        if torch.compiler.is_dynamo_compiling():  # Else torch.compile would start again for each length.
            return torch.compiler.disable(self.forward)(audio, lengths)
        audio = _checked(audio, "(cuts, samples) or (samples,)", 1, 2)
        rows = torch.atleast_2d(audio)
        lengths = _checked_lengths(lengths, *rows.shape)
        rate, count = self.config.rate, self.config.num_frames(rows.shape[1])
        features = rows.new_full((len(rows), count, self.num_bins), self.silence)
        if rows.is_cpu:  # Cut by cut stays in the cache and skips the padding.
            for row, (cut, length) in enumerate(zip(rows, lengths.tolist(), strict=True)):
                self.extract(cut[:length], rate, features[row])
        elif features.numel():
            log_mel(self.config, rate, rows.device)(rows, features, lengths.to(rows.device))
        features = features.to(self._like.dtype)
        frames = self.config.num_frames(lengths).to(rows.device)
        return (features, frames) if audio.ndim == 2 else (features[0], frames[0])

    def _apply(self, *args: Any, **kwargs: Any) -> "Fbank":
        """Every move and cast comes through here, so `Fbank().cuda()` in a forked worker is explained."""
        with cuda.explained_in_fork():
            return super()._apply(*args, **kwargs)


def _checked(audio: Tensor, shapes: str, *dimensions: int) -> Tensor:
    """The audio as float32."""
    if not isinstance(audio, Tensor):
        raise UsageError(
            f"Fbank takes a tensor, but got a {type(audio).__name__}. Use torch.as_tensor(audio)."
        )
    if audio.ndim not in dimensions:
        raise UsageError(
            f"Fbank takes audio of shape {shapes}, but got {tuple(audio.shape)}. "
            "If it has several channels, pick one or mix them first."
        )
    if not audio.is_floating_point():
        raise UsageError(
            f"Fbank takes floats in -1..1, but got {audio.dtype}. Divide 16-bit samples by 32768."
        )
    if audio.is_cuda:
        cuda.refuse_in_fork()
    return audio.float()


def _checked_lengths(given: Any, cuts: int, samples: int) -> Tensor:
    """Each cut's samples, as int64 on the CPU."""
    if given is None:
        return torch.full((cuts,), samples, device=_CPU)
    lengths = torch.as_tensor(given, device=_CPU).reshape(-1)
    values = lengths.tolist()
    if len(values) != cuts or not all(isinstance(n, int) and 0 <= n <= samples for n in values):
        raise UsageError(
            f"lengths must be {cuts} whole numbers of samples, from 0 to {samples}, but got {lengths}."
        )
    return lengths.long()
