"""Runs plans on forked ranks, and prints how far their gradients are from a single process's.

It is a program of its own, so that the ranks share one import of PyTorch and no state of JAX.
"""

import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed import pipelining  # noqa: F401

import jaxsched

RANKS = 4


class Fork(nn.BatchNorm1d):
    def forward(self, x):
        super().forward(x.detach())  # for its running statistics only
        return x.transpose(1, 2), x.sin()


class Join(nn.Linear):
    def forward(self, turned, x):
        return super().forward(turned.transpose(1, 2) + x)


def model():
    """With views, work in place, a pair of tensors, a frozen layer and layers with no weights."""
    torch.manual_seed(0)
    frozen = nn.Linear(6, 6).requires_grad_(False)
    in_place = nn.Sequential(nn.Identity(), nn.ReLU(inplace=True))
    first = [
        nn.Embedding(9, 6),
        nn.Linear(6, 6),
        in_place,
        Fork(3, momentum=None, affine=False),
        Join(6, 6),
        frozen,
    ]
    return nn.Sequential(
        *first, nn.LayerNorm(6), nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 2)
    ).double()


def compare(plan, group):
    words, target = torch.randint(9, (2, 12, 3)), torch.rand(2, 12, 3, 2).double()
    whole, layers, loss_fn = model(), model(), nn.MSELoss()
    pipeline = jaxsched.torch_pipeline(layers, plan, loss_fn, group=group)
    refusals = [refusal(pipeline, words[0, :8], target[0, :8])]
    for batch in range(2):  # the second adds to the gradients of the first
        expected = loss_fn(whole[5:](whole[4](*whole[:4](words[batch]))), target[batch])
        expected.backward()
        loss = pipeline.step(words[batch], target=target[batch])
        refusals.append(refusal(pipeline, words[0, :6], target[0, :6]))
    refusals.append(refusal(pipeline, words[0], None))
    state = pipeline.module.state_dict()
    whole[3].reset_running_stats()
    for microbatch in words.flatten(0, 1).split(2):
        whole[:4](microbatch)
    own = {*pipeline.module.parameters()}
    pairs = zip(layers.parameters(), whole.parameters(), strict=True)
    errors = [(a.grad - b.grad).abs().max() for a, b in pairs if a in own and a.requires_grad]
    return {
        "errors": list(map(float, errors)),
        "loss": loss and float(loss / expected.detach()),
        "refusals": refusals,
        "saved": [key for key in state if state[key].allclose(whole.state_dict()[key])],
        "keys": list(whole.state_dict()),
    }


def refusal(pipeline, words, target):
    try:
        pipeline.step(words, target=target)
    except jaxsched.InputError as error:
        return str(error)


def run_rank(rank, folder):
    store, patience = f"file://{folder}/store", timedelta(seconds=120)
    distributed.init_process_group("gloo", store, patience, RANKS, rank)
    groups = {size: distributed.new_group(list(range(RANKS - size, RANKS))) for size in (2, 3)}
    for plan in sorted(folder.glob("*.json")):
        torch.manual_seed(1)
        if rank >= RANKS - (size := len(json.loads(plan.read_text())["order"])):
            report = {"plan": plan.stem, **compare(plan, groups.get(size))}
            os.write(1, f"{json.dumps(report)}\n".encode())
        distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.multiprocessing.start_processes(run_rank, [Path(sys.argv[1])], RANKS, start_method="fork")
