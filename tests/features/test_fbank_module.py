"""Fbank as a torch module and as the per-cut extractor."""

import pickle

import numpy as np
import pytest
import torch
from signals import assert_near, voice
from torch.nn.utils.rnn import pad_sequence

from shardio import Extract, Fbank, UsageError
from shardio.features.logmel import log_mel

LENGTHS = [70_001, 16_000, 4321, 1400, 400, 399, 200, 160, 80, 79, 1, 0]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])


@pytest.fixture(params=["lhotse", "kaldi", "whisper"])
def fbank(request):
    return Fbank(request.param)


@pytest.fixture(scope="module")
def batch():
    """Cuts of very different loudness, padded with something loud that must not get into the features."""
    cuts = [voice(n, seed=n) * 10.0 ** -(row % 3) for row, n in enumerate(LENGTHS)]
    return cuts, pad_sequence(cuts, batch_first=True, padding_value=100.0), torch.tensor(LENGTHS)


def test_each_row_is_that_cut_alone_then_silence(fbank, batch):
    cuts, audio, lengths = batch
    features, frames = fbank(audio, lengths)
    assert features.shape == (len(cuts), frames.max(), 80)
    assert frames.tolist() == fbank.num_frames(np.array(LENGTHS, np.uint32), 16000).tolist()
    for cut, row, count in zip(cuts, features, frames, strict=True):
        alone, its_count = fbank(cut)
        assert its_count == count == len(alone)
        assert torch.equal(row[:count], alone)
        assert torch.equal(fbank.extract(cut, 16000), alone)
        assert (row[count:] == fbank.silence).all()
    assert features.isfinite().all()


def test_a_whole_batch_at_once_as_on_a_gpu_gives_the_same(fbank, batch):
    audio, lengths = batch[1].clone().requires_grad_(), batch[2]
    expected = fbank(audio, lengths)[0]
    at_once = torch.empty_like(expected)
    log_mel(fbank.config, 16000, audio.device)(audio, at_once, lengths)
    torch.testing.assert_close(at_once, expected)
    ours, theirs = (torch.autograd.grad(features.sum(), audio)[0] for features in (at_once, expected))
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


@pytest.mark.parametrize("rate", [16000, 22050])
def test_threads_and_alignment_change_no_bit(fbank, rate):
    rate = fbank.config.sample_rate or rate
    for samples in [500, 47_777, 200_003]:
        audio = voice(samples, rate)
        torch.set_num_threads(1)
        expected = fbank.extract(audio, rate)
        for count, shift in [(1, 1), (2, 0), (3, 3), (7, 5)]:
            torch.set_num_threads(count)
            moved = torch.cat([torch.zeros(shift), audio])[shift:]
            out = torch.empty(shift + expected.numel())[shift:].view_as(expected)
            fbank.extract(moved, rate, out)
            assert torch.equal(out, expected)


def test_out_may_be_longer_but_not_shorter():
    audio, row = voice(1600), torch.full((15, 80), 7.0)
    result = Fbank().extract(audio, 16000, row)
    assert result.data_ptr() == row.data_ptr()
    assert torch.equal(result, Fbank().extract(audio, 16000))
    assert (row[10:] == 7).all()
    with pytest.raises(UsageError, match=r"\(10, 80\)"):
        Fbank().extract(audio, 16000, row[:9])


def test_audio_may_be_strided_or_double_and_is_left_alone(fbank):
    stereo = torch.stack([voice(8000), voice(8000, seed=1)], 1)
    before, expected = stereo.clone(), fbank.extract(voice(8000), 16000)
    assert torch.equal(fbank.extract(stereo[:, 0], 16000), expected)
    assert torch.equal(fbank.extract(stereo[:, 0].double(), 16000), expected)
    assert torch.equal(stereo, before)


@pytest.mark.parametrize("preset", ["kaldi", "whisper"])
def test_padding_is_what_digital_silence_gives(preset):
    fbank = Fbank(preset)
    torch.testing.assert_close(fbank(torch.zeros(800))[0].unique(), torch.tensor([fbank.silence]))


@devices
@pytest.mark.parametrize(("shape", "frames"), [((0, 1600), 10), ((3, 0), 0), ((3, 20), 0)])
def test_empty_batches(shape, frames, device):
    features, lengths = Fbank()(torch.zeros(shape, device=device))
    assert features.shape == (shape[0], frames, 80)
    assert lengths.tolist() == [frames] * shape[0]


@devices
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_changes_nothing_and_a_cast_only_rounds_the_result(fbank, batch, device, dtype):
    audio, lengths = batch[1].to(device), batch[2]
    expected = fbank(audio, lengths)[0]
    with torch.autocast(device, dtype):
        assert torch.equal(fbank(audio, lengths)[0], expected)
    torch.nn.Sequential(fbank).to(device, dtype)
    torch.testing.assert_close(fbank(audio, lengths)[0], expected.to(dtype), rtol=0, atol=0)
    assert torch.equal(fbank.float()(audio, lengths)[0], expected)


@devices
@pytest.mark.parametrize("options", [{}, {"window": "hamming"}], ids=str)
def test_gradients_match_finite_differences(fbank, device, options):
    fbank = Fbank(fbank.config, **options)
    audio, lengths = torch.stack([voice(3000), voice(3000, seed=1)]).to(device), [3000, 1700]
    with torch.inference_mode():  # As when validation runs before the first training step.
        fbank(audio, lengths)
    direction = 1e-5 * torch.randn(2, 3000, generator=torch.Generator().manual_seed(0)).to(device)
    change = fbank(audio + direction, lengths)[0] - fbank(audio - direction, lengths)[0]
    (fbank(audio.requires_grad_(), lengths)[0] * change).sum().backward()
    assert 2 * (audio.grad * direction).sum().item() == pytest.approx(change.square().sum().item(), rel=0.02)
    assert not audio.grad[1, 1700:].any()


@devices
def test_it_runs_inside_a_compiled_model(batch, device):
    audio, lengths = batch[1][:3].to(device), batch[2][:3]
    compiled = torch.compile(Fbank(), backend="aot_eager")
    assert torch.equal(compiled(audio, lengths)[0], Fbank()(audio, lengths)[0])


def test_it_pickles_small_and_adds_nothing_to_a_checkpoint():
    fbank, audio = Fbank("kaldi", num_bins=40), voice(4000)
    expected = fbank.extract(audio, 8000)
    assert len(pickle.dumps(fbank)) < 3000
    assert torch.equal(pickle.loads(pickle.dumps(fbank)).extract(audio, 8000), expected)
    assert not fbank.state_dict()
    assert repr(fbank) == "Fbank('kaldi', num_bins=40)"


def test_the_rate_follows_the_data_unless_it_was_given():
    audio = voice(8000, 8000)
    assert torch.equal(Fbank().extract(audio, 8000), Fbank(sample_rate=8000)(audio)[0])
    assert Fbank().num_frames(8000, 8000) == 100
    for fixed in [Fbank(sample_rate=16000), Fbank("whisper")]:
        with pytest.raises(UsageError, match=r"8000 Hz.*sample_rate=16000"):
            fixed.extract(audio, 8000)


@pytest.mark.parametrize(
    ("audio", "lengths", "message"),
    [
        (torch.zeros(2, 800, dtype=torch.int16), None, "32768"),
        (torch.zeros(2, 2, 800), None, "several channels"),
        (np.zeros(800), None, "as_tensor"),
        (torch.zeros(2, 800), [800], "lengths must be 2"),
        (torch.zeros(2, 800), [801, 5], "0 to 800"),
        (torch.zeros(2, 800), [-1, 5], "0 to 800"),
        (torch.zeros(2, 800), [1.0, 0.5], "whole numbers"),
    ],
)
def test_bad_input_is_explained(audio, lengths, message):
    with pytest.raises(UsageError, match=message):
        Fbank()(audio, lengths)


@needs_cuda
def test_cuda_equals_the_cpu(fbank, batch):
    cuts, audio, lengths = batch
    expected, frames = fbank(audio, lengths)
    features, cuda_frames = fbank(audio.cuda(), lengths.cuda())
    assert features.is_cuda and cuda_frames.is_cuda and features.is_contiguous()
    assert torch.equal(cuda_frames.cpu(), frames)
    assert_near(features.cpu(), expected)
    for cut, row, count in zip(cuts, features, frames, strict=True):
        torch.testing.assert_close(fbank.extract(cut.cuda(), 16000), row[:count], rtol=0, atol=0.01)


@needs_cuda
def test_a_forked_worker_runs_on_the_cpu_and_explains_cuda():
    fbank, audio = Fbank().cuda(), voice(1600)
    on_gpu = audio.cuda()

    def in_worker(work):
        options = {"batch_size": None, "num_workers": 1, "multiprocessing_context": "fork"}
        return next(iter(torch.utils.data.DataLoader([0], collate_fn=lambda _: work(), **options)))

    assert torch.equal(in_worker(lambda: fbank.extract(audio, 16000)), fbank.extract(audio, 16000))
    extract = Extract(lambda cut: cut.cuda())
    for work in [lambda: Fbank().cuda(), lambda: fbank(on_gpu), lambda: extract.extract(audio, 16000)]:
        with pytest.raises(UsageError, match="spawn"):
            in_worker(work)
