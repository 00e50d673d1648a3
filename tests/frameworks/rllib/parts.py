"""What users put in place of RLlib's own parts."""

import torch
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner


class SharingLearner(PPOTorchLearner):
    def configure_optimizers(self):
        weights = [weight for module in self.module.values() for weight in module.parameters()]
        optimizer = torch.optim.Adam(weights, 1e-3)
        self.register_optimizer(optimizer_name="shared", optimizer=optimizer, params=weights)


class Masking(DefaultPPOTorchRLModule):
    """Only the first action is legal, and none where the cart is far out."""

    def _forward(self, batch, **kwargs):
        return self._masked(batch, super()._forward(batch, **kwargs))

    def _forward_train(self, batch, **kwargs):
        return self._masked(batch, super()._forward_train(batch, **kwargs))

    def _masked(self, batch, output):
        is_illegal = torch.tensor([False, True]) | (batch["obs"][:, :1] > 3)
        return output | {"action_dist_inputs": output["action_dist_inputs"] - 3e38 * is_illegal}
