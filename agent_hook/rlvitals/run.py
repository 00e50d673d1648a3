"""`Run`: monitoring for any framework."""

import sys
from collections.abc import Iterable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any

from rlvitals.guest import harmless, say_once
from rlvitals.protocol import events, signals, wire
from rlvitals.protocol.facts import Facts
from rlvitals.recording import arguments, identity, provenance, schedules
from rlvitals.recording.buffer import Mark
from rlvitals.recording.memory import MemoryProbe
from rlvitals.recording.options import Options

if TYPE_CHECKING:
    from rlvitals.probes.loop import LoopProbes

# Beyond this many waiting rows, `log` writes them out itself instead of using more memory.
BACKLOG_ROWS = 100_000


class Run:
    """Send numbers from any training loop. As a ``with`` block it records a passing exception.

    Only the constructor and `watch` raise, on a wrong argument. Only `flush` waits for the network.

    :param name: Using a name again continues that run, from any process.
    :param url: The server. By default ``RLVITALS_URL``, or else a server on this machine.
    :param project: Names are unique within it.
    :param group: What the seeds of one setting share. By default ``RLVITALS_GROUP``. With no
        `name`, the run is named after it and the ``seed`` in `config`.
    :param tags: Words to find the run by.
    :param config: Hyperparameters to show, as a dict, a namespace or a dataclass. ``gamma`` gives
        the rules their bound on values.
    :param total_steps: The step at which training will end, for progress and forecasts.
    :param resume: If False, start a new run, under a suffixed name if `name` is taken.
    :param token: For a server that needs one. By default ``RLVITALS_TOKEN``.
    :param start_server: Start a local server if no URL is set and none answers.
    :param verbose: 1 prints the run's URL and its alerts, 0 does not.
    """

    def __init__(
        self,
        name: str | None = None,
        url: str | None = None,
        *,
        project: str = identity.DEFAULT_PROJECT,
        group: str | None = None,
        tags: Iterable[str] | None = None,
        config: object = None,
        total_steps: int | None = None,
        resume: bool = True,
        token: str | None = None,
        start_server: bool = True,
        verbose: int = 1,
    ) -> None:
        options = Options.checked(
            name, url, project, group, tags, resume, token, start_server, verbose
        )
        settings = arguments.as_config(config)
        description = events.Config(
            hyperparameters=schedules.in_words(settings),
            total_steps=arguments.as_total_steps(total_steps),
            facts=Facts(keeps_episode_window=False),  # a user's own loop seldom saves one
        )
        self._attempt = options.open(options.identify("run", provenance.seed_in(settings)), "run")
        self._buffer = self._attempt.buffer
        self._step: int | None = None
        self._loop: LoopProbes | None = None
        self._heeds_captures = False
        memory = MemoryProbe(self._buffer)
        description.memory_limit = memory.limit
        self._attempt.describe(description)
        self._attempt.on_tick.append(memory.sample)
        self._buffer.hurry()  # so that the server, and the run on it, are there for the first data

    @property
    def url(self) -> str | None:
        """The run's page, once the server has answered."""
        return self._attempt.run_url

    @harmless
    def log(self, values: Mapping[str, Any], step: int | None = None) -> None:
        """Record Python, NumPy or torch scalars.

        :param step: The trainer's counter; by default one more than the last. If a series goes
            back to an earlier step, that is a restart.
        """
        if step is None:
            step = 0 if self._step is None else self._step + 1
        self._record(values, step)

    @harmless
    def episode(self, reward: Any, length: Any, step: int | None = None, env: int = 0) -> None:
        """Record one finished episode, by default at the last step that was given."""
        values = {
            signals.EPISODE_RETURN: reward,
            signals.EPISODE_LENGTH: length,
            signals.EPISODE_ENV: env,
        }
        self._record(values, (self._step or 0) if step is None else step)

    def watch(self, module: Any, optimizer: Any, name: str | None = None) -> None:
        """Probe a PyTorch optimiser's gradients, weights and learning rate at each of its steps.

        They are recorded at the last step that was given. Call it once for each optimiser.

        :param module: The network, which gives the layers their names.
        :param name: With several optimisers, its norm is ``vitals/grad_norm/<name>``.
        """
        if not hasattr(module, "named_parameters"):
            raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
        if not hasattr(optimizer, "register_step_pre_hook"):
            raise TypeError("optimizer must be a torch.optim.Optimizer, from PyTorch 2.0 or later")
        if self._move_to(self._step or 0) is not None:
            harmless(self._probes().watch)(module, optimizer, name)

    @harmless
    def logits(self, logits: Any, mask: Any = None, step: int | None = None) -> None:
        """Probe a discrete policy's logits, from before masking. Needs PyTorch.

        :param logits: Actions are on the last axis. Of over a million, some rows are sampled.
        :param mask: True where an action is legal.
        """
        if self._place_probe(Run.logits, step):
            self._probes().logits(logits, mask)

    @harmless
    def inputs(self, observation: Any, reward: Any, step: int | None = None) -> None:
        """Probe what one env step returned. Needs PyTorch.

        :param observation: An array or a dict of arrays. If `reward` has one value for each env,
            so has the first axis of each array.
        """
        if self._place_probe(Run.inputs, step):
            self._probes().inputs(observation, reward)

    def flush(self, timeout: float = 30) -> bool:
        """Wait until the server has stored and judged all so far. False if time ran out."""
        if self._loop:
            self._loop.hub.drain()
        return self._attempt.flush(timeout)

    def finish(self) -> None:
        """End the attempt. Leaving the ``with`` block or the process does this too."""
        self._attempt.end()

    def __enter__(self) -> "Run":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self._attempt.end()
        else:
            self._attempt.fail(error)

    def _probes(self) -> "LoopProbes":
        if self._loop is None:
            from rlvitals.probes.loop import LoopProbes

            self._loop = LoopProbes(self._attempt, lambda: self._step or 0)
        return self._loop

    def _record(self, values: Mapping[str, Any], step: Any) -> None:
        if (whole := self._move_to(step)) is None:
            return
        if not self._heeds_captures and "torch.cuda" in sys.modules:
            self._heeds_captures = True
            from rlvitals.probes.captures import hook_captures

            hook_captures()
        try:
            self._buffer.add_row(whole, values)
        except AttributeError:
            say_once("log-values", f"log() takes a dict of numbers, not {type(values).__name__}")
        if len(self._buffer.items) > BACKLOG_ROWS:
            self._attempt.spill()

    def _place_probe(self, probe: object, step: Any) -> bool:
        whole = self._move_to((self._step or 0) if step is None else step)
        if whole is not None and step is not None:
            self._buffer.items.append(Mark(whole, probe))
        return whole is not None

    def _move_to(self, step: Any) -> int | None:
        """Returns it as a whole number, or None if nothing can be recorded there."""
        if self._attempt.ended:
            say_once("ended", "this Run has finished, so what is logged to it is not recorded")
            return None
        is_usual = type(step) is int and 0 <= step <= wire.MAX_STEP
        whole: int | None = step if is_usual else arguments.as_step(step)
        if whole is None:
            return None
        if self._loop and whole < (self._step or 0):
            self._loop.hub.drain()  # what is held belongs before a restart, if this is one
        self._step = whole
        return whole
