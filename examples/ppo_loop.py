"""A hand-written PPO loop with the same probes as the Stable-Baselines3 callback.

Needs PyTorch and Gymnasium. Run `python examples/ppo_loop.py`, and open the URL that it prints.
With `--learning-rate 1` the policy collapses, and rlvitals says why.
"""

import argparse

import gymnasium as gym
import torch
from torch import nn
from torch.distributions import Categorical

from rlvitals import Run

GAMMA, GAE_LAMBDA, CLIP = 0.99, 0.95, 0.2
ROLLOUT, MINIBATCH, EPOCHS = 512, 64, 4


def network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, outputs))


def advantages(errors: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
    result, later = torch.zeros_like(errors), torch.tensor(0.0)
    for index in reversed(range(len(errors))):
        later = result[index] = errors[index] + GAMMA * GAE_LAMBDA * later * (1 - ends[index])
    return result


def update(
    model: nn.ModuleDict, optimizer: torch.optim.Optimizer, rollout: list[tuple[object, ...]]
) -> dict[str, torch.Tensor]:
    """Returns the last minibatch's figures, under the names that the rules know."""
    seen, actions, rewards, seen_next, fell, ends = (
        torch.stack([torch.as_tensor(value) for value in column]).float()
        for column in zip(*rollout, strict=True)
    )
    with torch.no_grad():
        old_log_probs = Categorical(logits=model["actor"](seen)).log_prob(actions)
        values, next_values = model["critic"](seen)[:, 0], model["critic"](seen_next)[:, 0]
        gains = advantages(rewards + GAMMA * next_values * (1 - fell) - values, ends)
    returns, gains = values + gains, (gains - gains.mean()) / (gains.std() + 1e-8)
    for _ in range(EPOCHS):
        for batch in torch.randperm(ROLLOUT).split(MINIBATCH):
            policy = Categorical(logits=model["actor"](seen[batch]))
            log_ratio = policy.log_prob(actions[batch]) - old_log_probs[batch]
            ratio, gain = log_ratio.exp(), gains[batch]
            policy_loss = -torch.min(ratio * gain, ratio.clamp(1 - CLIP, 1 + CLIP) * gain).mean()
            value_loss = (model["critic"](seen[batch])[:, 0] - returns[batch]).square().mean()
            optimizer.zero_grad()
            (policy_loss + 0.5 * value_loss).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
    return {
        "train/approx_kl": (ratio - 1 - log_ratio).mean(),
        "train/clip_fraction": ((ratio - 1).abs() > CLIP).float().mean(),
        "train/entropy_loss": -policy.entropy().mean(),
        "train/value_loss": value_loss,
    }


def train(name: str, steps: int, learning_rate: float) -> None:
    torch.manual_seed(0)
    env = gym.make("CartPole-v1")
    model = nn.ModuleDict({"actor": network(4, 2), "critic": network(4, 1)})
    optimizer = torch.optim.Adam(model.parameters(), learning_rate)
    observation, _ = env.reset(seed=0)
    rollout, total, length = [], 0.0, 0

    with Run(name, config={"gamma": GAMMA}, total_steps=steps, resume=False) as run:
        run.watch(model, optimizer)  # gradients before clipping, weights and learning rate
        for step in range(1, steps + 1):
            with torch.no_grad():
                logits = model["actor"](torch.as_tensor(observation))
            run.logits(logits, step=step)  # with masked actions, add mask=legal
            action = int(Categorical(logits=logits).sample())
            following, reward, fell, timed_out, _ = env.step(action)
            run.inputs(following, reward)
            rollout.append((observation, action, reward, following, fell, fell or timed_out))
            observation, total, length = following, total + float(reward), length + 1
            if fell or timed_out:
                run.episode(total, length)
                (observation, _), total, length = env.reset(), 0.0, 0
            if len(rollout) == ROLLOUT:
                run.log(update(model, optimizer, rollout), step=step)
                rollout = []


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", default="ppo-loop")
    parser.add_argument("--steps", type=int, default=20_480)
    parser.add_argument("--learning-rate", type=float, default=3e-3)
    train(**vars(parser.parse_args()))
