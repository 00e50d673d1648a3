"""What several files of cases build their models from."""

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import FlattenExtractor

from cases import envs, net


def on_policy(algorithm, make, seed, **options):
    env = make if hasattr(make, "num_envs") else envs(make, seed)
    return algorithm("MlpPolicy", env, seed=seed, device="cpu", **options)


def off_policy(algorithm, make, seed, **options):
    env = make if hasattr(make, "num_envs") else envs(make, seed, 1)
    small = {"batch_size": 64, "policy_kwargs": net(32, 32), "learning_rate": 2e-3, "train_freq": 4}
    return algorithm("MlpPolicy", env, seed=seed, device="cpu", **(small | options))


class Does(BaseCallback):
    """Calls `action` with the model at each step."""

    def __init__(self, action):
        super().__init__()
        self.action = action

    def _on_step(self):
        self.action(self.model)
        return True


def extractor(layers):
    class Extractor(FlattenExtractor):
        def __init__(self, space):
            super().__init__(space)
            self.layers = layers()

        def forward(self, observations):
            return self.layers(observations)

    return {"features_extractor_class": Extractor}
