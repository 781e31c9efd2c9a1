"""Lets a signal end a measurement without losing it."""

import contextlib
import os
import select
import signal
import threading
from collections.abc import Callable, Mapping

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupts:
    """The first signal is only noted; a second one gives up. Either, or SIGCHLD, ends `sleep`."""

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> "Interrupts":
        self._wakeups, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._cleanup.callback(os.close, self._wakeups)
        self._cleanup.callback(os.close, waker)
        if threading.current_thread() is not threading.main_thread():
            return self
        earlier = signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        self._cleanup.callback(signal.set_wakeup_fd, earlier)
        for number in (*_ENDING, signal.SIGCHLD):
            # Under nohup, a hang-up must stay ignored.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                self._cleanup.callback(signal.signal, number, signal.signal(number, self._note))
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _note(self, number: int, _frame: object) -> None:
        if number == signal.SIGCHLD:
            return
        # `timeout` sends its signal twice, so only a person's second Ctrl-C gives up.
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = signal.Signals(number)

    def sleep(self, seconds: float, readers: Mapping[int, Callable[[], object]]) -> None:
        """Ends early after calling the readers whose descriptors became ready."""
        waiting = select.poll()
        for descriptor in (self._wakeups, *readers):
            waiting.register(descriptor, select.POLLIN)
        for descriptor, _ in waiting.poll(1000 * max(0.0, seconds)):
            if descriptor == self._wakeups:
                os.read(descriptor, 4096)
            else:
                readers[descriptor]()
