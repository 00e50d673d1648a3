"""A plain loop as a task of Ray's, whose failure the script survives."""

import contextlib

import ray
import torch
from common import start_ray
from envs import Faulty
from ray.rllib.env import EnvContext


@ray.remote
def train():
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1)
    env = Faulty(EnvContext({"fault": "raise", "at": 20}, worker_index=0))
    while True:
        env.reset()
        env.step(0)
        weight.sum().backward()
        optimizer.step()


start_ray()
with contextlib.suppress(ConnectionError):
    ray.get(train.remote())
