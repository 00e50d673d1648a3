"""`attach_overhead.py` puts this folder on the PYTHONPATH of two commands that share a core."""

from slow_timers import slow_the_timers

slow_the_timers(2)
