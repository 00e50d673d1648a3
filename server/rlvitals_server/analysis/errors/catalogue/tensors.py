"""Tensors' devices, types, shapes and gradients."""

from rlvitals_server.analysis.errors.catalogue.entry import Entry, Explanation

ENTRIES = (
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
)
