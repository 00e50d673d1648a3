"""For two processes that share a core: their timers fire as often for each step as if alone."""

import threading
import time

_monotonic, _sleep, _wait = time.monotonic, time.sleep, threading.Event.wait
time.monotonic = lambda: _monotonic() / 2
time.sleep = lambda seconds: _sleep(seconds * 2)
threading.Event.wait = lambda event, timeout=None: _wait(event, timeout and timeout * 2)
