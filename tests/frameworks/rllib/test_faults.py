"""Each fault is given its own cause."""


def faulty(fault, at=300, runner=0, **settings):
    env_config = {"fault": fault, "at": at, "runner": runner}
    return {"env": "faulty", "env_config": env_config, "may_fail": True, **settings}


def test_an_exploding_sigma_in_a_tuple_is_named_long_before_the_crash(train, runs):
    impala = {"algorithm": "IMPALA", "env": "parts"}
    train({**impala, "entropy_coeff": 0.5, "lr": 0.01, "steps": 8000})
    (run,) = runs()
    assert run.cause == "std_explosion"
    assert "σ of action[1][" in run.alarms["std_explosion"]["summary"]
    assert "entropy_coeff=0.5" in run.alarms["std_explosion"]["advice"]


def test_an_env_runner_that_dies_and_is_replaced_is_a_warning(train, runs):
    quick = {"num_env_runners": 2, "delay_between_env_runner_restarts_s": 0, "steps": 1536}
    train(faulty("exit", runner=2, **quick), faulty("raise", runner=2, **quick))

    died, raised = runs()
    assert (died.status, died.cause, raised.cause) == ("finished", "worker_died", "env_exception")
    assert died.alarms["worker_died"]["severity"] == "warning"
    assert died.alarms["worker_died"]["summary"].startswith("Worker 2 died.")


def test_an_env_runner_that_hangs_is_named_though_training_goes_on(train, runs):
    waits = {"sample_timeout_s": 2, "sync_filters_on_rollout_workers_timeout_s": 1}
    train(faulty("hang", runner=2, num_env_runners=2, steps=1024, **waits))
    (run,) = runs()
    assert run.cause == "simulator_timeout"
    assert "Env runner 2 " in run.alarms["simulator_timeout"]["summary"]


def test_one_frozen_policy_beside_one_that_learns_is_named(train, runs):
    train({"env": "pair", "steps": 2048, "own_rates": {"pendulum": 0.0}})
    (run,) = runs()
    assert run.cause == "frozen_weights"
    summary = run.alarms["frozen_weights"]["summary"]
    assert summary.startswith("The weights of pendulum have") and "rate is 0" in summary


def test_a_restore_loses_the_replay_buffer(train, runs):
    dqn = {"algorithm": "DQN", "num_steps_sampled_before_learning_starts": 100}
    dqn |= {"train_batch_size_per_learner": 32, "min_time_s_per_iteration": 0}
    train({**dqn, "steps": 300, "save": "checkpoint"}, {**dqn, "steps": 400, "load": "checkpoint"})
    (run,) = runs()
    assert run.alarms["state_lost"]["details"]["field"] == "replay_buffer"


def test_a_mask_that_a_module_applies_to_its_logits(train, runs):
    train(faulty("far", module="parts.Masking"))
    (run,) = runs()
    assert run.values("vitals/mask_sparsity")[0] == 0.5
    assert run.cause == "empty_mask" and "env 0" in run.alarms["empty_mask"]["summary"]


def test_each_function_that_ray_runs_gets_its_own_end(train, runs):
    train(script="task.py")
    assert {(run.config.get("trial"), run.status, run.step, run.cause) for run in runs()} == {
        (None, "crashed", 19, "env_exception"),
        (0, "finished", 256, None),
        (1, "finished", 10, None),
        (2, "crashed", 10, "out_of_memory"),
        (None, "finished", 10, None),
        (None, "crashed", 10, "out_of_memory"),
    }


def test_faults_in_the_trainers_own_process(train, runs):
    nan_in_dict = {"dict": True, "nan_at": 300}  # the last observation of an episode
    train(
        {"env": "parts", "env_config": nan_in_dict, "connector": "flatten", "may_fail": True},
        faulty("reward"),
        faulty("raise"),
        faulty("raise", restart_failed_sub_environments=True),
        {"_model_config": {"use_lstm": True}, "may_fail": True},
    )
    observation, reward, fatal, survived, update = runs()

    assert (observation.status, observation.cause) == ("crashed", "nonfinite_observation")
    assert observation.alarms["nonfinite_observation"]["step"] == 300
    assert "obs['noise'][1] is NaN" in observation.alarms["nonfinite_observation"]["summary"]

    # RLlib goes on as if nothing had happened.
    assert (reward.status, reward.cause) == ("finished", "nonfinite_reward")
    assert "zeros in place of NaN" in reward.alarms["nonfinite_gradient"]["summary"]
    assert not any(reward.values("vitals/nonfinite_weights"))

    assert (fatal.status, fatal.cause) == ("crashed", "env_exception")
    assert "ConnectionError: the simulator has gone" in fatal.alarms["env_exception"]["summary"]

    assert (survived.status, survived.restarts) == ("finished", 0)
    assert {cause: alert["severity"] for cause, alert in survived.alarms.items()} == {
        "env_exception": "warning"
    }

    assert (update.status, update.cause) == ("crashed", "exception")
    assert "during an update" in update.alarms["exception"]["title"]
