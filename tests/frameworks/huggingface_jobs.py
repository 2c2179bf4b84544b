"""Training with Accelerate and the Hugging Face Trainer, as one rank does it."""

import warnings

import accelerate
import torch
import torch._dynamo  # optimizers import this, which takes seconds in each rank if the host has not
import transformers
from corpora import number_of
from training import Run, build, weights_of

import shardio
from shardio.demo.model import Recogniser
from shardio.interop.huggingface import Seq2SeqTrainer, Trainer

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
WHISPER = transformers.WhisperForConditionalGeneration


def counted(decoded):
    """A transform that lists the cuts decoded, which shows a replay."""
    return [lambda cut: decoded.append(cut.id) or cut]


def accelerated(shards, folder, resume=None):
    accelerator, run, decoded = accelerate.Accelerator(cpu=True), Run(), []
    torch.manual_seed(0)
    model = Recogniser(width=4)
    loader = shardio.DataLoader(build(shards, transforms=counted(decoded)))
    model, optimizer, loader = accelerator.prepare(model, torch.optim.Adam(model.parameters()), loader)
    if resume:
        accelerator.load_state(folder / str(resume))
    for _ in range(loader.cursor.epoch, 2):
        for batch in loader:
            optimizer.zero_grad()
            accelerator.backward(model(batch.to(accelerator.device)))
            optimizer.step()
            run.steps.append(batch.ids)
            if not resume:
                accelerator.save_state(folder / str(len(run.steps)))
    run.weights = weights_of(model)
    return run, len(decoded)


def as_numbers(item):
    cuts = item if isinstance(item, list) else item.cuts
    return {"labels": torch.tensor([number_of(cut.id) for cut in cuts])}


def refusal(function):
    try:
        function()
    except shardio.UsageError as error:
        return str(error)


def misused(shards, folder):
    """The message for each way of letting Accelerate wrap the dataset."""
    messages = {}
    for dispatch in (None, False):
        config = accelerate.DataLoaderConfiguration(dispatch_batches=dispatch)
        accelerator = accelerate.Accelerator(cpu=True, dataloader_config=config)
        for size, budget in [(None, 15), (4, None)]:
            dataset = build(shards, max_duration=budget)
            loader = torch.utils.data.DataLoader(dataset, size, collate_fn=as_numbers, num_workers=1)
            prepared = accelerator.prepare(loader)
            messages["prepare", dispatch, size] = refusal(lambda: next(iter(prepared)))  # noqa: B023
    skipping = accelerator.skip_first_batches(accelerator.prepare(shardio.DataLoader(build(shards))), 3)
    messages["skip"] = refusal(lambda: next(iter(skipping)))
    for name, kind, budget, collator in [
        ("plain Trainer", transformers.Trainer, 15, as_numbers),
        ("plain Trainer, single cuts", transformers.Trainer, None, as_numbers),
        ("single cuts", Trainer, None, as_numbers),
        ("no collator", Trainer, 15, None),
    ]:
        trainer = kind(Model(), arguments(folder), collator, build(shards, max_duration=budget))
        messages[name] = refusal(trainer.train)
    return messages


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers, self.run = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(80, 1)), Run()

    def forward(self, features, labels):
        if self.training:
            self.run.steps.append([f"cut-{number}" for number in labels.tolist()])
        guesses = self.layers(features).mean((1, 2))
        return {"loss": (guesses - labels).abs().mean(), "logits": guesses}


def collate(batch):
    return {"features": batch.features, **as_numbers(batch)}


def arguments(folder, kind=transformers.TrainingArguments, **options):
    warnings.simplefilter("ignore")
    backend = "gloo" if torch.distributed.is_initialized() else None
    return kind(folder, use_cpu=True, ddp_backend=backend, report_to=[], disable_tqdm=True, **options)


def trained(shards, folder, resume=None, data=None, **options):
    model, decoded = Model(), []
    saving = {"save_strategy": "no"} if resume else {"save_steps": 1}
    dataset = build(shards, transforms=counted(decoded), **data or {})
    trainer = Trainer(model, arguments(folder, **saving, **options), collate, dataset)
    trainer.train(resume and str(folder / f"checkpoint-{resume}"))
    model.run.weights = weights_of(model)
    return model.run, len(decoded)


def evaluated(shards, folder, **data):
    """The labels that each evaluation during training gathers, and those of a prediction."""
    seen = []

    def metrics(result):
        seen.append(sorted(result.label_ids.tolist()))
        return {"rows": len(result.predictions)}

    options = {"eval_strategy": "steps", "eval_steps": 2, "max_steps": 4, "save_strategy": "no"}
    dataset = build(shards, shuffle=False, **data)
    trainer = Trainer(
        Model(), arguments(folder, **options), collate, build(shards), dataset, compute_metrics=metrics
    )
    trainer.train()
    return seen, trainer.predict(dataset).metrics["test_rows"]


def whisper(shards, folder):
    """A step of fine-tuning a tiny Whisper, and then generation."""

    def to_whisper(batch):
        features = torch.nn.functional.pad(batch.features.transpose(1, 2), (0, 200 - batch.features.shape[1]))
        return {"input_features": features, "labels": as_numbers(batch)["labels"][:, None]}

    sizes = {"d_model": 8, "max_source_positions": 100, "vocab_size": 160, "begin_suppress_tokens": None}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 1, f"{side}_ffn_dim": 8}
    tokens = {f"{name}_token_id": 159 for name in ("pad", "bos", "eos")}
    model = WHISPER(transformers.WhisperConfig(decoder_start_token_id=158, **sizes, **tokens))
    options = {
        "max_steps": 1,
        "save_strategy": "no",
        "predict_with_generate": True,
        "generation_max_length": 3,
    }
    args = arguments(folder, transformers.Seq2SeqTrainingArguments, **options)
    trainer = Seq2SeqTrainer(model, args, data_collator=to_whisper, train_dataset=build(shards))
    trainer.train()
    result = trainer.predict(build(shards, shuffle=False))
    return sorted(result.label_ids[:, 0].tolist()), len(result.predictions)
