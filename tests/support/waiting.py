import time


def eventually(probe, timeout=45.0):
    """Return the first truthy result of `probe`. A failed assertion or lookup means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := probe():
                return result
            failure = AssertionError(f"the last result was {result!r}")
        except (AssertionError, LookupError) as error:
            failure = error
        if time.monotonic() > deadline:
            raise AssertionError(f"still not true after {timeout:g} s") from failure
        time.sleep(0.04)
