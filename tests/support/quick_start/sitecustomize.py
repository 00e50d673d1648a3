"""A short script spends a third of its time collecting garbage among PyTorch's modules."""

import atexit
import gc

gc.set_threshold(10_000)
atexit.register(gc.freeze)
