"""For processes that share a core: their timers fire as often for each step as if alone."""

import threading
import time


def slow_the_timers(factor: float) -> None:
    monotonic, sleep, wait = time.monotonic, time.sleep, threading.Event.wait
    time.monotonic = lambda: monotonic() / factor
    time.sleep = lambda seconds: sleep(seconds * factor)
    threading.Event.wait = lambda event, timeout=None: wait(event, timeout and timeout * factor)
