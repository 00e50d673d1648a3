"""A PPO in plain PyTorch that knows nothing of rlvitals, in the ways that people use a GPU."""

import argparse
import contextlib
import json
import time
import warnings
import zlib
from dataclasses import dataclass

import gymnasium as gym
import torch
from torch import nn
from torch.distributions import Categorical, Distribution, Normal

from support.models import DEVICE

ROLLOUT, FAULT_STEP, EPISODE = 32, 200, 100


@dataclass
class Settings:
    env_id: str = "CartPole-v1"  # or "simulator"
    num_envs: int = 4
    width: int = 64
    updates: int = 12
    minibatches: int = 2
    learning_rate: float = 3e-4
    log_std: float = 0.0
    ways: str = ""  # joined by commas
    fault: str = ""


class Simulator(gym.Env):
    """As Isaac Lab's: many envs in one, which writes over its observations and never waits."""

    action_space = single_action_space = gym.spaces.Box(-1, 1, (12,))
    observation_space = single_observation_space = gym.spaces.Box(-9, 9, (48,))

    def __init__(self, num_envs, fault):
        self.num_envs, self.fault, self.steps = num_envs, fault, 0

    def reset(self, **_):
        self.state = torch.randn(self.num_envs, 48, device=DEVICE)
        self.ages = torch.arange(self.num_envs, device=DEVICE) % EPISODE
        self.earned = torch.zeros(self.num_envs, device=DEVICE)
        self.finished = torch.zeros((), device=DEVICE)  # the sum of all whole returns
        return self.state, {}

    def step(self, action):
        self.steps += 1
        self.ages += 1
        self.state[:, :12] += 0.1 * action.clamp(-1, 1)
        rewards, cut = -self.state[:, :12].square().mean(1), self.ages >= EPISODE
        self.earned += rewards
        self.finished += (self.earned * cut).sum() * (self.steps >= EPISODE)
        self.earned.masked_fill_(cut, 0), self.ages.masked_fill_(cut, 0)
        self.state.copy_(torch.randn_like(self.state).where(cut[:, None], self.state))
        if self.fault == "nan" and self.steps == FAULT_STEP:
            self.state[7, 30].fill_(torch.nan)
        if self.fault == "outlier" and self.steps == FAULT_STEP:
            self.state[7, 30].fill_(1e8), self.ages[7].fill_(EPISODE)
        return self.state, rewards, torch.zeros_like(cut), cut, {}


def network(inputs, width, outputs):
    hidden = nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


class Normaliser(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("running_mean", torch.zeros(inputs))
        self.register_buffer("running_var", torch.ones(inputs))

    def learn(self, seen):
        self.count += len(seen)
        share, shift = len(seen) / self.count, seen.mean(0) - self.running_mean
        self.running_var.lerp_(seen.var(0) + (1 - share) * shift**2, share)
        self.running_mean += share * shift

    def forward(self, seen):
        return ((seen - self.running_mean) / self.running_var.sqrt()).clamp(-5, 5)


class Agent(nn.Module):
    def __init__(self, envs, args):
        super().__init__()
        inputs, space = envs.single_observation_space.shape[0], envs.single_action_space
        self.is_discrete = isinstance(space, gym.spaces.Discrete)
        outputs = space.n if self.is_discrete else space.shape[0]
        self.actor, self.critic = (network(inputs, args.width, n) for n in (outputs, 1))
        self.normaliser = Normaliser(inputs) if "normalised" in args.ways else None
        self.log_std = nn.Parameter(torch.full((outputs,), args.log_std))

    def forward(self, seen, action=None):
        seen = self.normaliser(seen) if self.normaliser else seen
        output = self.actor(seen).float()
        if self.is_discrete:
            policy = Categorical(logits=output)
            action = policy.sample() if action is None else action
        else:
            policy = Normal(output, self.log_std.exp())
            action = policy.rsample() if action is None else action
        log_prob = policy.log_prob(action).reshape(len(seen), -1).sum(1)
        return action, log_prob, self.critic(seen)[:, 0].float()


class Captured:
    """Replays a function as a CUDA graph from its fourth call on."""

    def __init__(self, function):
        self.function, self.calls, self.graph = function, 0, torch.cuda.CUDAGraph()

    def __call__(self, *given):
        self.calls += 1
        if self.calls < 4:
            return self.function(*given)
        if self.calls == 4:
            self.inputs = [each.clone() for each in given]
            with torch.cuda.graph(self.graph):
                self.outputs = self.function(*self.inputs)
                time.sleep(1.2)  # a drain falls due
        for kept, new in zip(self.inputs, given, strict=True):
            kept.copy_(new)
        self.graph.replay()
        return [each.clone() for each in self.outputs]


def fill_the_memory():
    torch.cuda.set_per_process_memory_fraction(0.005)
    hoard = []
    for size in (2**24, 2**18, 2**7):
        with contextlib.suppress(torch.OutOfMemoryError):
            while True:
                hoard.append(torch.empty(size, device=DEVICE))
    torch.empty(2**20, device=DEVICE)


def train(args):
    ways = set(args.ways.split(","))
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high" if "tf32" in ways else "highest")
    Distribution.set_default_validate_args("checked" in ways)
    if is_simulated := args.env_id == "simulator":
        envs = Simulator(args.num_envs, args.fault)
    else:
        envs = gym.make_vec(args.env_id, args.num_envs, vectorization_mode="sync")
    agent = Agent(envs, args).to(DEVICE)
    options = {"fused": "fused" in ways or None, "capturable": "graph" in ways}
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, **options)
    scaler = torch.amp.GradScaler(DEVICE, 2.0**20, enabled="float16" in ways)
    half = next((getattr(torch, way) for way in ways & {"float16", "bfloat16"}), None)
    if "compiled" in ways:
        agent.actor = torch.compile(agent.actor, mode="reduce-overhead")
    if "graphed" in ways:
        sample = torch.zeros(args.num_envs, *envs.single_observation_space.shape, device=DEVICE)
        agent.actor = torch.cuda.make_graphed_callables(agent.actor, (sample,))

    def act(seen):
        with torch.no_grad(), torch.autocast(DEVICE, half, bool(half)):
            return agent(seen)

    def update(seen, actions, old, advantages, returns):
        with torch.autocast(DEVICE, half, bool(half)):
            _, new, values = agent(seen, actions)
        ratio = (new - old).exp()
        loss = -torch.min(advantages * ratio, advantages * ratio.clamp(0.8, 1.2)).mean()
        optimizer.zero_grad()
        scaler.scale(loss + (values - returns).square().mean()).backward()
        if "fused" not in ways:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
        scaler.step(optimizer), scaler.update()
        return []

    if "graph" in ways:
        act, update = Captured(act), Captured(update)
    seen = torch.as_tensor(envs.reset(seed=0)[0], device=DEVICE).clone()
    for cycle in range(args.updates):
        rows = []
        for _ in range(ROLLOUT):
            if "stream" in ways:
                torch.cuda._sleep(10**7)
            action, log_prob, value = act(seen)
            following, *outcome, _ = envs.step(action if is_simulated else action.cpu().numpy())
            reward, ended, cut = (torch.as_tensor(each, device=DEVICE) for each in outcome)
            rows.append((seen, action, log_prob, value, reward.float() / 10, ~(ended | cut)))
            seen = torch.as_tensor(following, device=DEVICE).clone()
        *batch, values, returns, goes_on = map(torch.stack, zip(*rows, strict=True))
        for step in reversed(range(ROLLOUT - 1)):
            returns[step] += 0.95 * returns[step + 1] * goes_on[step]
        advantages = (returns - values) - (returns - values).mean()
        if cycle == 6 and args.fault == "gradient":
            returns[0, 0] = torch.inf
        if cycle == 6 and args.fault == "memory":
            fill_the_memory()
        batch = [each.flatten(0, 1) for each in (*batch, advantages / advantages.std(), returns)]
        for _ in range(2):
            for chosen in torch.randperm(len(batch[0]), device=DEVICE).chunk(args.minibatches):
                update(*(each[chosen] for each in batch))
        if agent.normaliser:
            agent.normaliser.learn(batch[0])
    return agent, envs


@contextlib.contextmanager
def counting_waits():
    """Gives a list that ends up with the place of each call that waited for the device."""
    places = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield places
        finally:
            torch.cuda.set_sync_debug_mode("default")
    places += [each.filename for each in caught if "called a synchronizing" in str(each.message)]


def settings(flags=None):
    parser = argparse.ArgumentParser()
    for name, value in vars(Settings()).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(value), default=value)
    return parser.parse_args(flags)


def main():
    args = settings()
    stream = torch.cuda.Stream() if "stream" in args.ways else None
    with torch.cuda.stream(stream), counting_waits() as waits:
        agent, envs = train(args)
    torch.cuda.synchronize()
    weights = b"".join(each.detach().cpu().numpy().tobytes() for each in agent.parameters())
    figures = {
        "checksum": zlib.crc32(weights),
        "megabytes": torch.cuda.max_memory_allocated() >> 20,
    }
    figures["returns"] = float(getattr(envs, "finished", 0))
    figures["waits"] = len(waits)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
