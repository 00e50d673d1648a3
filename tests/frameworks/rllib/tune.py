"""One sweep. A setting may be a grid. Each trial is paused once, and goes on in a new process."""

from pathlib import Path

from common import arguments, configure, start_ray
from ray import tune


class Pausing(tune.schedulers.FIFOScheduler):
    def on_trial_result(self, controller, trial, result):
        return self.PAUSE if result["training_iteration"] == 1 else self.CONTINUE


start_ray()
(settings,) = arguments()
config = configure(**settings)
stop = {"num_env_steps_sampled_lifetime": 768}
run_config = tune.RunConfig("sweep", str(Path("results").resolve()), stop=stop, verbose=0)
configs = {"run_config": run_config, "tune_config": tune.TuneConfig(scheduler=Pausing())}
results = tune.Tuner(config.algo_class, param_space=config, **configs).fit()
assert not results.errors
