"""An event loop whose clock jumps to the next timer, so that an hour passes in moments."""

import asyncio
import functools
import selectors


class _JumpingSelector(selectors.SelectSelector):
    now_s = 0.0

    def select(self, timeout=None):
        if timeout is None:
            raise RuntimeError("deadlock: every task waits, and no timer is set")
        self.now_s += timeout
        return []


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    """Does no I/O, and runs work meant for threads at once, so one seed gives one trace."""

    def __init__(self):
        self._clock = _JumpingSelector()
        super().__init__(self._clock)

    def time(self):
        return self._clock.now_s

    def add_signal_handler(self, *_):
        """This loop would never hear the signal, so Ctrl-C is left to end the test run."""

    def remove_signal_handler(self, _number):
        return False

    def run_in_executor(self, executor, function, *args):
        future = self.create_future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
        return future


def run_virtually(coroutine):
    """Fails if the coroutine leaves a task behind, or an exception that nobody retrieved."""
    unhandled = []
    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        runner.get_loop().set_exception_handler(lambda _, context: unhandled.append(context))
        result = runner.run(coroutine)
        assert not (left := asyncio.all_tasks(runner.get_loop())), f"tasks were left: {left}"
    assert not unhandled, unhandled
    return result


def virtually(test):
    """Decorates an async test, so that it runs in virtual time."""

    @functools.wraps(test)
    def run(*args, **options):
        run_virtually(test(*args, **options))

    return run
