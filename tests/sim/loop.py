"""An event loop whose clock stands still while there is work, and jumps to the next timer."""

import asyncio
import selectors

from kwokfast.clock import Clock, Clocks

EPOCH = 1_800_000_000.0


class _JumpingSelector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return []


class PausedLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(_JumpingSelector())

    def time(self):
        return self._selector.now

    def run_in_executor(self, _executor, function, *arguments):
        """A thread would not keep to the paused clock."""
        result = self.create_future()
        try:
            result.set_result(function(*arguments))
        except Exception as error:
            result.set_exception(error)
        return result


def run_paused(coroutine):
    with asyncio.Runner(loop_factory=PausedLoop) as runner:
        return runner.run(coroutine)


def now():
    return EPOCH + asyncio.get_running_loop().time()


def clocks(skew=0.0):
    """The date is `skew` seconds ahead."""
    loop = asyncio.get_running_loop()
    return Clocks(Clock(lambda: now() + skew), Clock(loop.time))


async def until(test, seconds=60.0, step=0.05):
    """Return the first truthy result of `test`. A failed assertion or lookup means "not yet"."""
    deadline = now() + seconds
    while True:
        try:
            if result := test():
                return result
            failure = AssertionError(f"the last result was {result!r}")
        except (AssertionError, LookupError) as error:
            failure = error
        if now() > deadline:
            raise AssertionError(f"still not true after {seconds:g} simulated s") from failure
        await asyncio.sleep(step)
