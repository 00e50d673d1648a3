"""Tensors, gradients, checkpoints and a trainer's settings."""

import re

from rlvitals_server.analysis.errors.catalogue.entry import Entry, Explanation, mentions, raised_by

_OPTIMISER = re.compile(r"torch/optim/(?!swa_utils)")
_LOADS = mentions(r"load|restore|checkpoint")
_NO_ENV = Explanation(
    "bad_setting",
    "The loaded model has no fitting env",
    "A model is saved without its env, and cannot train until it has one again.",
    "Load it with `load(path, env=env)`.",
)

ENTRIES = (
    Entry(
        r"error\(s\) in loading state_dict|size mismatch for \S{1,100} copying a param"
        r"|loaded state dict (contains a parameter group|has a different number)"
        r"|names of parameters do not match|do not equal the stored policy kwargs"
        r"|assign requires shapes of both tensors to match|key \S{1,200} not found in checkpoint",
        Explanation(
            "bad_checkpoint",
            "The checkpoint is of another network",
            "The saved weights do not fit the network that was built. Its layers, or the sizes of "
            "the observation or action, have changed since.",
            "Build the model with the algorithm, settings and env that it was trained with. The "
            "first layer's size is the observation's, and the last one's the action's.",
        ),
    ),
    Entry(
        r"size of tensor a \(\d+\) must match|output with shape .{0,80} doesnt match the broadcast",
        Explanation(
            "bad_checkpoint",
            "The optimiser's state does not fit the weights",
            "Its moments have other shapes. PyTorch loads them without checking, so a resume with "
            "other layer sizes, sensors or actions, or with the parameters in another order, fails "
            "only at the first update. So does a layer that is resized in place.",
            "Resume with the network that was saved, or begin a new training. To keep the layers "
            "that still fit, load their weights and make a new optimiser.",
        ),
        when=lambda failure: failure.frames and _OPTIMISER.search(failure.frames[-1].path),
    ),
    Entry(
        r"weights only load failed",
        Explanation(
            "bad_checkpoint",
            "PyTorch loads only plain weights",
            "From PyTorch 2.6 `torch.load` refuses a file that holds more than tensors and plain "
            "values, since loading that can run code.",
            "If you trust the file, pass `weights_only=False`. If the call is a library's, "
            "upgrade it.",
        ),
    ),
    Entry(
        r"attempting to deserialize object on (a)? cuda device",
        Explanation(
            "device_mismatch",
            "The checkpoint was saved on a GPU that is not here",
            "The tensors were saved on a GPU that this process does not have.",
            'Load with `map_location="cpu"`.',
        ),
    ),
    Entry(
        r"wasnt a zip-file|file is not a zip file|pytorchstreamreader failed|ran out of input"
        r"|pickle data was truncated|invalid load key|unexpected eof, expected",
        Explanation(
            "bad_checkpoint",
            "The checkpoint cannot be read",
            "The file is cut short or of another format. A save may have been interrupted, or a "
            "download left a pointer or an error page.",
            "Compare its size with that of the others, and load the one before it.",
        ),
        when=lambda failure: _LOADS(failure) and "spawn_main" not in failure.whole,
        general=True,
    ),
    Entry(
        r"could not deserialize object|unsupported pickle protocol|code\(\) (takes|argument)"
        r"|code expected at (least|most)|an integer is required \(got type bytes\)|unknown opcode"
        r"|no module named numpy\._core|cant get attribute \S{1,80} on <module"
        r"|is not a known bitgenerator|__(randomstate|generator)_ctor\(\) takes",
        Explanation(
            "bad_checkpoint",
            "The file was pickled with other versions",
            "A pickled object cannot be rebuilt here. It was made with another Python, other "
            "libraries, or a class that this process does not define.",
            "Use the versions that it was saved with. SB3 shows them with "
            "`load(..., print_system_info=True)`, and replaces objects with `custom_objects`.",
        ),
    ),
    Entry(
        r"^assertionerror|schedule must be a float or a callable",
        Explanation(
            "bad_setting",
            "A schedule is neither a number nor a function",
            "The learning rate or clip range is no number or function. After `load`, it was "
            "pickled by another version of Python; from YAML, `3e-4` is read as text.",
            "Pass a float. On loading, upgrade Stable-Baselines3, or give `custom_objects` with "
            "`learning_rate`, `lr_schedule` and `clip_range`.",
        ),
        when=lambda failure: "value_schedule" in failure.code or "schedulemust" in failure.said,
    ),
    Entry(
        r"no such file or directory: .{0,400}\.(zip|pth?|ckpt)|previous data from this run id was"
        r" not found|no (checkpoint|runs) (found|present)|could not find checkpoint",
        Explanation(
            "bad_checkpoint",
            "The checkpoint is not there",
            "No checkpoint is at that path. A relative path starts at the working directory, and "
            "SB3 adds `.zip` to a name that it does not find.",
            "List the folder, and give the whole path. Check that the training got as far as "
            "saving.",
        ),
        when=_LOADS,
        general=True,
    ),
    Entry(
        r"expected all tensors to be on the same device|cant convert (cuda|mps)\S{0,20} tensor to"
        r"|input type \(\S{0,20}(cuda|mps)\S{0,20}\) and weight"
        r"|and weight type \(\S{0,20}(cuda|mps)"
        r"|expected object of (backend|device type)|indices should be either on cpu or on the same"
        r"|is on cpu, but expected (it|them) to be on gpu"
        r"|placeholder storage has not been allocated",
        Explanation(
            "device_mismatch",
            "Tensors are on different devices",
            "One tensor is on the GPU and another, or NumPy, on the CPU.",
            "Move each new tensor with `.to(device)`, and use `.cpu().numpy()` for the env.",
        ),
        general=True,
    ),
    Entry(
        r"must have the same dtype|expected (object of)? scalar type|found dtype \w+ but expected"
        r"|expected m1 and m2 to have the same dtype|input type \(.{1,30}\) and (weight|bias) type"
        r"|mps framework doesnt support float64|expected dtype (torch\.)?int"
        r"|result type \w+ cant be"
        r"|tensors used as indices must be|not implemented for (long|byte|int)",
        Explanation(
            "dtype_mismatch",
            "A tensor has the wrong dtype",
            "Tensors of different types met. NumPy makes float64 and images are uint8, while "
            "networks use float32 and indices int64.",
            "Convert with `torch.as_tensor(x, dtype=torch.float32)`, and actions that index with "
            "`.long()`.",
        ),
        general=True,
    ),
    Entry(
        r"mat1 and mat2 shapes cannot be multiplied|size mismatch, (m1|got)|mat1 dim 1 must match"
        r"|expected input\[[\d,]+\] to have \d+ channels|expected \d-?d.{0,40} input (to conv|for)"
        r"|input\.size\(-1\) must be equal to input_size|is incompatible with the layer"
        r"|error when checking (model)? (input|target)|cannot feed value of shape"
        r"|matrix size-incompatible|model output .{0,200} has invalid shape",
        Explanation(
            "shape_mismatch",
            "The input does not fit a layer",
            "A layer was given another shape than it was built for. At the first layer, that is "
            "the observation: its size, its batch axis or the order of its channels.",
            "Print the input's shape at that layer, and compare it with `observation_space`. A "
            "loaded model needs the env and wrappers that it was trained with.",
        ),
        general=True,
    ),
    Entry(
        r"size of tensor a \(\d+\) must match|sizes of tensors must match|stack expects each tensor"
        r"|shape \[[-\d,]+\] is invalid for input of size|expanded size of the tensor"
        r"|tensors? must have (the)? same number of dimensions|dimension out of range \(expected"
        r"|value is not broadcastable with batch_shape|shape of the mask .{0,80} does not match"
        r"|expected hidden(\[\d\])? size|cannot be broadcast to indexing result",
        Explanation(
            "shape_mismatch",
            "Tensors' shapes do not fit",
            "Two shapes that must agree do not. Often a batch axis is missing or one too many, or "
            "the env's sizes are not those that the code assumes.",
            "Print the shapes in the statement that failed. Look out for `(n,)` beside `(n, 1)`, "
            "and for a `squeeze()` that removes a batch of one.",
        ),
        general=True,
    ),
    Entry(
        r"has been modified by an inplace operation|is being used in an in-place operation",
        Explanation(
            "broken_graph",
            "A tensor changed before its gradient was taken",
            "A tensor that `backward` needs was changed in place. In actor-critic code, that is "
            "most often one optimiser's `step()` before the other loss's `backward()`.",
            "Detach targets and advantages, or compute each loss after the step before it. "
            "`torch.autograd.set_detect_anomaly(True)` names the operation.",
        ),
    ),
    Entry(
        r"trying to backward through the graph a second time",
        Explanation(
            "broken_graph",
            "A graph was used for a second `backward`",
            "The loss uses a tensor from an earlier update, such as stored log-probabilities, "
            "values or a recurrent state.",
            "Collect rollouts under `torch.no_grad()`, or detach what you keep, and empty the "
            "lists after each update. `retain_graph=True` only hides it.",
        ),
    ),
    Entry(
        r"does not require grad and does not have a grad_fn|no gradients provided for any variable"
        r"|differentiated tensors? .{0,20}(appears to not have been used|does not require grad)",
        Explanation(
            "broken_graph",
            "The loss is cut off from the weights",
            "No gradient leads from the loss to the weights. It was computed without gradients, or "
            "passed through NumPy, `.item()`, `argmax` or a new tensor.",
            "Compute the loss from the network's output in the update, and join tensors with "
            "`torch.stack`.",
        ),
    ),
    Entry(
        r"cant call numpy\(\) on (tensor|variable) that requires grad",
        Explanation(
            "broken_graph",
            "A tensor with a gradient was given to NumPy",
            "A network's output went to NumPy or the env while it still had its graph.",
            "Act under `torch.no_grad()`, or use `.detach().cpu().numpy()`.",
        ),
    ),
    Entry(
        r"grad can be implicitly created only for scalar outputs",
        Explanation(
            "broken_graph",
            "The loss is not one number",
            "`backward` needs one number, and the loss has one for each sample.",
            "Take its `.mean()`.",
        ),
    ),
    Entry(
        r"numpy array is negative|numpy array are negative",
        Explanation(
            "exception",
            "An array is a flipped view",
            "PyTorch cannot share a flipped array, as emulators and renderers return for frames.",
            "Pass `obs.copy()`.",
        ),
    ),
    Entry(
        r"expected value argument .{0,200} to be within the support|must be within the support",
        Explanation(
            "exception",
            "An action is impossible under its distribution",
            "`log_prob` was given a value that the distribution cannot produce: NaN, an index out "
            "of range, or an action that was scaled after it was sampled.",
            "Store the action as it was sampled, and check that it is finite.",
        ),
    ),
    Entry(
        r"device-side assert triggered",
        Explanation(
            "exception",
            "A check failed on the GPU",
            "A check failed on the GPU, most often for NaN probabilities or an index out of range. "
            "The GPU runs behind Python, so the frames may show a later line.",
            "Run on the CPU, or with `CUDA_LAUNCH_BLOCKING=1`, for the real line and message.",
        ),
    ),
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
