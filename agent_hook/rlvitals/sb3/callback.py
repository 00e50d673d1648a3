"""`VitalsCallback`: monitoring for Stable-Baselines3."""

import weakref
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from rlvitals import identity
from rlvitals.attempt import Attempt, Destination
from rlvitals.guest import harmless
from rlvitals.sb3 import description
from rlvitals.sb3.monitor import Monitor

# So that later `learn()` calls on a model continue its run, though no name was given.
_unnamed: "weakref.WeakKeyDictionary[Any, identity.Identity]" = weakref.WeakKeyDictionary()


class VitalsCallback(BaseCallback):
    """Stream a training's vital signs to an rlvitals server.

    Only the constructor raises, on a wrong argument. Only `flush` waits for the network.

    :param name: Using a name again continues that run, from any process. By default one is made
        from the algorithm and the env.
    :param url: The server. By default ``RLVITALS_URL``, or else a server on this machine.
    :param project: A group of runs. Names are unique within it.
    :param resume: If False, start a new run, under a suffixed name if `name` is taken.
    :param token: For a server that needs one. By default ``RLVITALS_TOKEN``.
    :param start_server: Start a local server if no URL is set and none answers.
    :param mirror: Also record the vitals in SB3's logger, the worst value for each dump.
    :param verbose: 1 prints the run's URL and its alerts, 0 does not.
    """

    def __init__(
        self,
        name: str | None = None,
        url: str | None = None,
        *,
        project: str = identity.DEFAULT_PROJECT,
        resume: bool = True,
        token: str | None = None,
        start_server: bool = True,
        mirror: bool = False,
        verbose: int = 1,
    ) -> None:
        super().__init__(verbose)
        if name is not None:
            identity.check_name("name", name)
        identity.check_name("project", project)
        self._name, self._project, self._resume, self._mirror = name, project, resume, mirror
        self._destination = Destination(url, token, start_server)
        self._identity: identity.Identity | None = None
        self._attempt: Attempt | None = None
        self._monitor: Monitor | None = None

    @property
    def url(self) -> str | None:
        """The run's page, once the server has answered."""
        return self._attempt.run_url if self._attempt else None

    def flush(self, timeout: float = 30) -> bool:
        """Wait until the server has stored and judged all so far. False if time ran out."""
        if self._monitor and not self._monitor.attempt.ended:
            self._monitor.instruments.hub.drain()
        return self._attempt is None or self._attempt.flush(timeout)

    def _identify(self) -> identity.Identity:
        if self._name is None:
            if self.model not in _unnamed:
                name = description.default_name(self.model)
                _unnamed[self.model] = identity.Identity(name, self._project, resume=False)
            return _unnamed[self.model]
        self._identity = self._identity or identity.claim(self._name, self._project, self._resume)
        return self._identity

    @harmless
    def _on_training_start(self) -> None:
        if self._attempt:
            self._attempt.end("crashed", "an exception that was not seen")
        self._monitor = None
        self._attempt = Attempt(
            self._identify(),
            self._destination,
            source="sb3",
            start_counter=self.model.num_timesteps,
            verbose=self.verbose > 0,
        )
        self._monitor = Monitor(self.model, self._attempt, self.locals, self._mirror)

    def _on_step(self) -> bool:
        monitor = self._monitor
        if monitor and not monitor.in_rollout:  # an algorithm with a loop of its own
            monitor.instruments.after_env_step(self.locals)
        return True

    @harmless
    def _on_training_end(self) -> None:
        if self._monitor:
            self._monitor.finish()
        elif self._attempt:
            self._attempt.end()
