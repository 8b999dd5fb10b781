"""Uses real transformers, Lightning and DistributedDataParallel on the mock runtime, and writes what they report as JSON.

    trainers.py pytorch|cualloc FOLDER

Kernels are skipped there, so the models learn nothing. Their allocations are those of a real run.
"""

import json
import sys
from pathlib import Path
from typing import Any

import pytorch_lightning as lightning
import torch
import transformers
from pytorch_lightning.callbacks import DeviceStatsMonitor
from torch import distributed
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

import cualloc_torch

STEPS = 3


def tiny_model() -> Any:
    config = transformers.GPT2Config(
        vocab_size=512, n_positions=32, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config)


def load(folder: Path) -> dict[str, Any]:
    saved = tiny_model()
    saved.save_pretrained(folder)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map="auto")
    pairs = zip(loaded.parameters(), saved.parameters(), strict=True)
    return {
        "devices": sorted({parameter.device.type for parameter in loaded.parameters()}),
        "weights_are_equal": all(torch.equal(ours.cpu(), theirs) for ours, theirs in pairs),
        "weight_bytes": sum(parameter.nbytes for parameter in saved.parameters()),
        "allocated": torch.cuda.memory_allocated(),
    }


def train(folder: Path) -> dict[str, Any]:
    tokens = torch.arange(32)
    arguments = transformers.TrainingArguments(
        str(folder), max_steps=STEPS, per_device_train_batch_size=4, skip_memory_metrics=False, save_strategy="no"
    )
    data = [{"input_ids": tokens, "labels": tokens}] * 16
    trainer = transformers.Trainer(tiny_model(), arguments, train_dataset=data, eval_dataset=data)
    metrics = trainer.train().metrics | trainer.evaluate()
    return {name: value for name, value in metrics.items() if "mem_gpu" in name}


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(256, 256)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.layer(batch), batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters())


class Rows(lightning.loggers.Logger):
    name = version = "rows"

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[dict[str, float]] = []

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        self.rows.append(metrics)

    def log_hyperparams(self, params: object) -> None:
        pass


def monitor(folder: Path) -> list[dict[str, float]]:
    logger = Rows()
    trainer = lightning.Trainer(
        accelerator="cuda",
        max_steps=STEPS,
        log_every_n_steps=1,
        callbacks=[DeviceStatsMonitor()],
        logger=logger,
        default_root_dir=folder,
    )
    trainer.fit(Regression(), torch.utils.data.DataLoader(torch.ones(16, 256), batch_size=4))
    return logger.rows


def gradients() -> list[list[float]]:
    """Returns the distinct values in each step's gradient. The buckets are rebuilt after the first."""
    layer = torch.nn.Linear(256, 256, bias=False).cuda()
    model = torch.nn.parallel.DistributedDataParallel(layer, device_ids=[0])
    model.register_comm_hook(None, allreduce_hook)  # without a hook, a kernel fills the buckets
    values = []
    for step in range(STEPS):
        model.zero_grad()
        model(torch.full((4, 256), step + 1.0).cuda()).backward(torch.ones(4, 256).cuda())
        values.append(layer.weight.grad.cpu().unique().tolist())
    return values


def gather_from_a_dropped_tensor() -> list[float]:
    """NCCL's stream has yet to read the ones when the twos are written."""
    gathered = torch.empty(1024, device="cuda")
    work = distributed.all_gather_into_tensor(gathered, torch.ones(1024).cuda(), async_op=True)
    torch.full((1024,), 2.0).cuda()
    work.wait()
    return list(gathered.cpu().unique().tolist())


def distribute(folder: Path) -> dict[str, Any]:
    distributed.init_process_group("nccl", init_method=folder.as_uri(), rank=0, world_size=1)
    report = {"gradients": gradients(), "gathered": gather_from_a_dropped_tensor()}
    distributed.destroy_process_group()
    return report


def main(allocator: str, folder: Path) -> None:
    if allocator == "cualloc":
        cualloc_torch.install()
    report = {part.__name__: part(folder / part.__name__) for part in (load, train, monitor, distribute)}
    report["backend"] = torch.cuda.get_allocator_backend()
    (folder / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
