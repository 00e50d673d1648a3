"""A trainer's settings, and what a script hands to a library."""

from rlvitals_server.analysis.errors.catalogue.entry import Entry, Explanation, raised_by

_NO_ENV = Explanation(
    "bad_setting",
    "The loaded model has no fitting env",
    "A model is saved without its env, and cannot train until it has one again.",
    "Load it with `load(path, env=env)`.",
)

ENTRIES = (
    Entry(
        r"sample larger than population|cannot take a larger sample than population"
        r"|unable to sample before the end of the first episode|cannot sample from an empty"
        r"|uniformreplaybuffer is empty",
        Explanation(
            "bad_setting",
            "More was sampled than there is",
            "A sample was drawn from fewer items than it needs, as from a replay buffer before it "
            "has filled.",
            "Begin the updates only when the buffer holds a batch, and for HER a whole episode.",
        ),
        general=True,
    ),
    Entry(
        r"expected more than 1 value per channel when training",
        Explanation(
            "bad_setting",
            "Batch normalisation was given one sample",
            "The network acted on one observation while in training mode.",
            "Call `.eval()` before acting, and `.train()` before an update.",
        ),
    ),
    Entry(
        r"previous data from this run id was found",
        Explanation(
            "bad_setting",
            "The run id is taken",
            "ML-Agents does not overwrite an earlier run unasked.",
            "Pass `--resume`, `--force` or another `--run-id`.",
        ),
    ),
    Entry(
        r"trainerconfigerror",
        Explanation(
            "bad_setting",
            "ML-Agents refused its configuration",
            "The YAML file cannot be read, is of another release, or does not name the behaviour.",
            "Check its path and indentation, and that the key under `behaviors` is the Behavior "
            "Name in Unity.",
        ),
    ),
    Entry(
        r"must set the environment before calling|must pass an environment (at load time|when us)"
        r"|number of environments to be set is different",
        _NO_ENV,
    ),
    Entry(
        r"^assertionerror|nonetype object has no attribute reset",
        _NO_ENV,
        when=lambda failure: failure.frames and failure.frames[-1].function == "_setup_learn",
    ),
    Entry(
        r"synchronizing normalization stats|training and eval env are not wrapped the same way",
        Explanation(
            "bad_setting",
            "The evaluation env is wrapped in another way",
            "The statistics of `VecNormalize` are copied to the evaluation env, which must have "
            "the same wrappers.",
            "Wrap it in `VecNormalize(env, training=False, norm_reward=False)` too.",
        ),
    ),
    Entry(
        r"only one live display may be active at once",
        Explanation(
            "bad_setting",
            "An earlier progress bar is still open",
            "A training that was interrupted in this process left its progress bar running.",
            "Restart the kernel, or pass `progress_bar=False`.",
        ),
    ),
    Entry(
        r"(empty|new)\(\)(: argument size| received an invalid combination)",
        Explanation(
            "shape_mismatch",
            "A layer's size is no whole number",
            "A layer was given a tuple, a float or a space as its size.",
            "Pass `int(np.prod(space.shape))` for a `Box`, and `int(space.n)` for a `Discrete`.",
        ),
        when=raised_by(r"torch/nn/modules/.*:__init__"),
    ),
    Entry(
        r"only one element tensors can be converted|tensor with \d+ elements cannot be converted"
        r"|only (size-1|length-1|0-dimensional) arrays can be converted|can only convert an array"
        r" of size 1|(truth|boolean|bool) value of (an array|tensor) with more than one"
        r"|only integer (tensors of a single element|scalar arrays) can be converted",
        Explanation(
            "shape_mismatch",
            "An array was used as one number",
            "One value was expected, and an array came. A vectorised env gives one for each env, "
            "and a network or a `Box` action one for each sample or dimension.",
            "Take the element that you mean, as in `action[0]` or `done.any()`. Join tensors "
            "with `torch.stack`.",
        ),
        general=True,
    ),
    Entry(
        r"array has an inhomogeneous shape|expected sequence of length \d+ at dim"
        r"|cant convert np\.ndarray of type numpy\.object|failed to convert a numpy array to a t",
        Explanation(
            "shape_mismatch",
            "Items of different shapes were made into one array",
            "The items do not all have one shape. In a batch of observations, the odd ones are "
            "most often those from `reset`, which returns the pair `(obs, info)`.",
            "Print the type and shape of each item, and store only the observation.",
        ),
        general=True,
    ),
    Entry(
        r"must be tensor, not (numpy\.ndarray|tuple|list)|expected tensor as element \d+ in"
        r"|numpy\.ndarray object has no attribute (dim|to|cuda|unsqueeze|float|detach|cpu)",
        Explanation(
            "dtype_mismatch",
            "A tensor was expected",
            "PyTorch was given an array, a list or a tuple where it takes only a tensor.",
            "Convert it with `torch.as_tensor(x, dtype=torch.float32)`. From `reset`, take only "
            "the observation of `obs, info`.",
        ),
        general=True,
    ),
    Entry(
        r"optimizer got an empty parameter list",
        Explanation(
            "bad_setting",
            "The optimiser has no weights",
            "The module has no registered parameters, or their iterator was used up.",
            "Keep layers as attributes or in an `nn.ModuleList`, not in a plain list.",
        ),
    ),
    Entry(
        r"seed must be (a python integer|a non-negative integer|between 0 and)"
        r"|high is out of bounds for int32",
        Explanation(
            "bad_setting",
            "The seed is not one that is accepted",
            "A seed must be a Python `int` from 0 to 2**32 − 1. NumPy 1 on Windows draws only "
            "32-bit signed integers unless it is told otherwise.",
            "Pass `int(seed)`, and draw seeds with `dtype=np.uint32`.",
        ),
    ),
    Entry(
        r"found \d+ gpus on your machine|no trial is running and no new trial has been started"
        r"|insufficient cluster resources|cannot be scheduled right now",
        Explanation(
            "bad_setting",
            "Ray is asked for more than the machine has",
            "The configuration needs more CPUs or GPUs than Ray can see. Each env runner takes a "
            "CPU, and the trainer one more.",
            "Ask for fewer env runners and GPUs, and compare with `ray.cluster_resources()`.",
        ),
    ),
)
