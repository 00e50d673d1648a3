"""How to do a thing in each framework, for advice. An attempt names its `Facts.dialect`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Idioms:
    """The defaults suit any trainer. Code is in backticks, where {algorithm} is the class."""

    normaliser: str = "normaliser"
    # After "Then rescale or clip it, or ..." and the like
    normalise_observations: str = "normalise observations by their running statistics"
    normalise_rewards: str = "normalise rewards by their running statistics"
    # Whole sentences
    stop_at_nan: str = ""
    limit_std: str = "You can also clamp log_std after each update."
    mask_evaluation: str = "Give the evaluation the same masks as the training."
    record_episodes: str = "Wrap each env so that it reports its episodes' statistics."
    raise_in_trainer: str = "Running the envs in the trainer's process raises it there."
    replace_workers: str = ""
    train_through: str = ""
    roll_back: str = "Load the last good checkpoint."
    save_replay_buffer: str = "Save it beside the weights."
    save_normaliser: str = "Save them beside the weights."
    # Lines of code for resuming, or empty
    load: str = ""
    load_exploration: str = ""
    load_replay_buffer: str = ""
    load_normaliser: str = ""
    keep_counter: str = ""


# Of the one framework whose printed tables can be read.
CONSOLE_DIALECT = "sb3"
DIALECTS = {
    "sb3": Idioms(
        normaliser="VecNormalize",
        normalise_observations="wrap the env in VecNormalize",
        normalise_rewards="wrap the env in VecNormalize(norm_reward=True)",
        stop_at_nan="VecCheckNan(env, raise_exception=True) stops at that very step.",
        mask_evaluation="Use MaskableEvalCallback from sb3_contrib.common.maskable.callbacks, in "
        "place of the plain EvalCallback.",
        record_episodes="Wrap each env in Monitor, or the vectorised env in VecMonitor.",
        raise_in_trainer="`DummyVecEnv` raises it in the trainer.",
        replace_workers="With `make_env`, `rlvitals.learn` starts new workers.",
        train_through="To train through it, use `rlvitals.learn(model, total_timesteps)`.",
        roll_back="Load the last good checkpoint, or use `rlvitals.learn(model, total_timesteps)`, "
        "which rolls back by itself.",
        save_replay_buffer="`model.save` leaves it out: call `model.save_replay_buffer(path)` too.",
        save_normaliser="Save them with `env.save(path)` beside the model.",
        load="model = {algorithm}.load(path, env=env)",
        load_exploration="model = {algorithm}.load(path, env=env, exploration_initial_eps={rate})",
        load_replay_buffer="model.load_replay_buffer(path)",
        load_normaliser="env = VecNormalize.load(path, venv)",
        keep_counter="model.learn(total - model.num_timesteps, reset_num_timesteps=False)",
    ),
    "rllib": Idioms(
        normaliser="MeanStdFilter",
        normalise_observations="add a MeanStdFilter to `env_to_module_connector`",
        normalise_rewards="limit them with `environment(clip_rewards=...)`",
        limit_std="`log_std_clip_param` in the model's config limits σ, but only where the whole "
        "action space is one Box. In a Tuple or Dict, clamp it in your own RLModule.",
        raise_in_trainer="`env_runners(num_env_runners=0)` raises it in the trainer.",
        save_normaliser="The algorithm's checkpoint holds them, and an RLModule's does not.",
        save_replay_buffer="Checkpoints leave it out: save `algo.local_replay_buffer.get_state()`.",
        load="algo.restore_from_path(path)",
        load_replay_buffer="algo.local_replay_buffer.set_state(state)",
        load_normaliser="algo.restore_from_path(path)",
    ),
    "mlagents": Idioms(
        normalise_observations="set `normalize: true` under `network_settings`",
        normalise_rewards="lower `strength` under `reward_signals`",
        limit_std="",
        raise_in_trainer="Unity's own errors are in the Player log, under `run_logs`.",
        roll_back="Start a new run with `init_path` set to a checkpoint from before that.",
        save_replay_buffer="It is saved only with `save_replay_buffer: true`.",
        load_replay_buffer="save_replay_buffer: true",
    ),
    "ding": Idioms(
        normalise_observations="wrap the env in ObsNormWrapper",
        normalise_rewards="wrap the env in RewardNormWrapper",
        raise_in_trainer="The env manager `base` raises it in the trainer.",
        roll_back="Set `load_ckpt_before_run` to a checkpoint from before that.",
        save_replay_buffer="DI-engine's checkpoints leave it out.",
    ),
}
