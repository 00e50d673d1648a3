"""Look on at a framework's calls. What cannot be found or read is given up, and is listed."""

from collections.abc import Callable
from typing import Any

from rlvitals.guest import say_once
from rlvitals.integrations.patching import replace
from rlvitals.probes.compiled import is_traced
from rlvitals.probes.shadow import Direct, Shadow

Method = Callable[..., Any]


class Taps:
    """`what` is in each case what will not be measured if that tap fails, in a user's words."""

    def __init__(
        self, framework: str, version: str, tested: str, parent: "Taps | None" = None
    ) -> None:
        """`tested` is a release such as "1.1", which stands for its patch releases too."""
        self._framework, self._version, self._tested = framework, version, tested
        self._parent = parent
        self._is_known = f"{version.lstrip('v')}.".startswith(f"{tested}.")
        self._unmeasured: dict[str, str] = {}
        self._shadows: list[Shadow] = []

    def give_up(self, what: str, reason: str) -> None:
        self._unmeasured.setdefault(what, reason)

    def _stumble(self, what: str, error: Exception) -> None:
        self.give_up(what, f"{type(error).__name__}: {str(error)[:100]}")

    def guard(self, what: str, observer: Method) -> Method:
        """It returns None once `what` has been given up."""

        def guarded(*args: Any, **kwargs: Any) -> Any:
            if what in self._unmeasured:
                return None
            try:
                return observer(*args, **kwargs)
            except Exception as error:
                return self._stumble(what, error)

        return guarded

    def tap(
        self,
        target: object,
        method: str,
        what: str,
        before: Method | None = None,
        after: Method | None = None,
        failed: Callable[[BaseException], object] | None = None,
    ) -> None:
        """`before` gets the call's arguments, and `after` its result and then those.

        A class is patched for good, and any other object is shadowed until `remove`.
        """
        unmeasured, failed = self._unmeasured, failed and self.guard(what, failed)

        def looking_on(theirs: Method) -> Method:
            # Without `guard`, since some are called at every step.
            def look_on(owner: Any, /, *args: Any, **kwargs: Any) -> Any:
                if what in unmeasured or is_traced():
                    return theirs(owner, *args, **kwargs)
                seen = (owner, *args) if is_class else args
                try:
                    if before:
                        before(*seen, **kwargs)
                except Exception as error:
                    self._stumble(what, error)
                try:
                    result = theirs(owner, *args, **kwargs)
                except BaseException as error:
                    if failed:
                        failed(error)
                    raise
                try:
                    if after and what not in unmeasured:
                        after(result, *seen, **kwargs)
                except Exception as error:
                    self._stumble(what, error)
                return result

            return look_on

        if is_class := isinstance(target, type):
            self.guard(what, replace)(target, method, looking_on)
        elif shadow := self.guard(what, Shadow)(target, **{method: Direct(looking_on)}):
            self._shadows.append(shadow)

    def remove(self) -> None:
        while self._shadows:
            self._shadows.pop().remove()

    def fork(self) -> "Taps":
        """For one training. It lists what this gives up too, and has shadows of its own."""
        return Taps(self._framework, self._version, self._tested, self)

    def _reasons(self) -> dict[str, str]:
        return (self._parent._reasons() if self._parent else {}) | self._unmeasured

    def shortfall(self) -> str | None:
        """One line, which is also printed."""
        missing = "; ".join(f"{what} ({reason})" for what, reason in self._reasons().items())
        if self._is_known and not missing:
            return None
        release = f"{self._framework} {self._version}"
        text = f"Not measured in this {release} training: {missing}."
        if not self._is_known:
            text = f"{release} is not a release that rlvitals knows ({self._tested} is). "
            text += f"Not measured: {missing}." if missing else "Every probe found its place."
        say_once(text, text)
        return text
