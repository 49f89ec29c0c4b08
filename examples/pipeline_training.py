"""Train a small transformer as a pipeline on two processes. docs/pipeline.md goes through it.

python examples/pipeline_training.py profile spec.json
jaxsched pipeline spec.json --out plan.json
torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/pipeline_training.py train plan.json
"""

import json
import sys
from pathlib import Path

import torch
from torch import nn

import jaxsched

WORDS, WIDTH, LENGTH, MICROBATCHES, MICROBATCH_SIZE = 2000, 128, 64, 8, 4


def model() -> list[nn.Module]:
    """The layers, with the same weights in every process."""
    torch.manual_seed(0)
    blocks = [nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True) for _ in range(6)]
    return [nn.Embedding(WORDS, WIDTH), *blocks, nn.Linear(WIDTH, WORDS)]


def loss_fn(logits: torch.Tensor, words: torch.Tensor) -> torch.Tensor:
    """The task is to repeat each word."""
    return nn.functional.cross_entropy(logits.flatten(0, 1), words.flatten())


def profile(path: str) -> None:
    """Measure the layers on one microbatch, and write the spec."""
    words = torch.randint(WORDS, (MICROBATCH_SIZE, LENGTH))
    spec = jaxsched.profile_layers(
        model(),
        words,
        loss=lambda logits: loss_fn(logits, words),
        microbatches=MICROBATCHES,
        devices=[{"memory": "80 MB"}, {"memory": "80 MB"}],
        transfer="0.3 ms",
    )
    Path(path).write_text(json.dumps(spec, indent=1))


def train(path: str) -> None:
    """Run by each process."""
    torch.distributed.init_process_group("gloo")
    pipeline = jaxsched.torch_pipeline(model(), path, loss_fn)
    optimizer = torch.optim.Adam(pipeline.module.parameters(), lr=1e-3)
    for step in range(5):
        draw = torch.Generator().manual_seed(step)  # so that all ranks have the same batch
        words = torch.randint(WORDS, (MICROBATCHES * MICROBATCH_SIZE, LENGTH), generator=draw)
        optimizer.zero_grad()
        loss = pipeline.step(words, target=words)
        optimizer.step()
        if pipeline.is_last:
            print(f"step {step}: loss {loss:.3f}")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in ("profile", "train"):
        sys.exit(__doc__)
    torch.set_num_threads(1)  # a core stands for a device
    {"profile": profile, "train": train}[sys.argv[1]](sys.argv[2])
