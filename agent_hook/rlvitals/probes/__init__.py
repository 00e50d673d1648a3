"""Measurements for any PyTorch trainer.

A probe keeps what it is shown and reduces it later, many steps at once. Reducing at every step
costs several times as much, and on a GPU it would wait for the device.
"""
