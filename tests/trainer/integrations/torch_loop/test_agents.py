"""Which steps and episodes belong to which run, where a script has several agents or jobs."""

import sys

from rlvitals.protocol import signals
from support.scripts import call
from support.servers import RLVITALS

AGENT = """
import gymnasium as gym, numpy as np, rlvitals, torch
class Agent:
    def __init__(self):
        self.weight = torch.ones(1, requires_grad=True)
        self.optimizer = torch.optim.SGD([self.weight], 0.1)
    def play(self, env, episodes, learns=True):
        for _ in range(episodes):
            env.reset(), env.step(0), env.step(0), env.step(0)
            if learns: self.weight.sum().backward(), self.optimizer.step()
"""


def runs_of(server, tmp_path, script, *launcher):
    done = call(server, tmp_path, *launcher, sys.executable, "-c", AGENT + script)
    runs = sorted(server.get("runs")["items"], key=lambda run: run["id"])
    return done, [(run["status"], run["step"]) for run in runs]


IN_TURN = """
rlvitals.attach()
env, (first, baseline, second, third) = gym.make("CartPole-v1"), [Agent() for _ in range(4)]
turns = (first, 10), (baseline, 5), (first, 1), (second, 20), (first, 9), (third, 2), (first, 2)
for agent, episodes in turns:
    agent.play(env, episodes, agent is not baseline)
"""


def test_agents_that_were_made_beforehand_are_runs_of_their_own(server, tmp_path):
    _, runs = runs_of(server, tmp_path, IN_TURN)

    assert runs == [("finished", 60), ("finished", 60), ("finished", 12)]
    names = sorted(run["name"] for run in server.get("runs")["items"])
    notes = [" ".join(server.of(name, "checks")["notes"]) for name in names]
    assert ["take turns" in each for each in notes] == [False, False, True]


ONE_TRAINING = """
rlvitals.attach()
env, other, (actor, critic, best) = *map(gym.make, ["Acrobot-v1"] * 2), [Agent() for _ in range(3)]
def collect(agent): env.step(0)
def evaluate(agent): other.reset(), other.step(0)
env.reset()
for update in range(30):
    collect(actor)
    for agent in (critic, actor) if update > 10 else (critic,):
        agent.weight.sum().backward(), agent.optimizer.step()
    evaluate(best)
"""


def test_a_critics_warm_up_and_a_copy_that_is_only_evaluated_split_nothing(server, tmp_path):
    assert runs_of(server, tmp_path, ONE_TRAINING)[1] == [("finished", 30)]


CELLS = """
from rlvitals.integrations.torch_loop import hooks
rlvitals.attach()
for _ in range(2):
    (env := gym.make("CartPole-v1")).reset()
    Agent().play(env, 4)
    hooks._loop.end(None)  # as the end of a notebook's cell does
"""


def test_a_new_agent_in_a_later_cell_counts_from_0(server, tmp_path):
    assert runs_of(server, tmp_path, CELLS)[1] == [("finished", 12)] * 2


MULTIRUN = """
import sys, time, types
class JobReturn: pass
sys.modules["hydra.core.utils"] = types.SimpleNamespace(JobReturn=JobReturn)
results = JobReturn(), JobReturn()
for result in results:
    try:
        Agent().play(gym.make("CartPole-v1"), 4)
        if result is results[0]: raise ValueError("boom")
        result.return_value = None
    except ValueError as error:
        result.return_value = error
raise results[0].return_value
"""


def test_a_sweep_that_raises_a_jobs_exception_at_its_end_blames_only_that_job(server, tmp_path):
    done, runs = runs_of(server, tmp_path, MULTIRUN, *RLVITALS, "run", "--")

    assert (done.returncode, runs) == (1, [("crashed", 12), ("finished", 12)])


MASKED_RESETS = """
rlvitals.attach("job")
agent, limits = Agent(), (3, 5)
makers = [lambda n=n: gym.make("Acrobot-v1", max_episode_steps=n) for n in limits]
envs = gym.vector.SyncVectorEnv(makers, autoreset_mode="Disabled")
envs.reset()
for _ in range(6):
    if (is_over := envs.step([0, 0])[3]).any(): envs.reset(options={"reset_mask": is_over})
    agent.weight.sum().backward(), agent.optimizer.step()
"""


def test_a_reset_of_some_envs_leaves_the_others_episodes_going(server, tmp_path):
    runs_of(server, tmp_path, MASKED_RESETS)

    assert server.points("job", signals.EPISODE_LENGTH)[1] == [3, 5, 3]
