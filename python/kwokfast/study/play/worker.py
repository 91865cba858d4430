"""The process of one run. It reads a `RunRequest`, and answers lines of `Message`, as JSON.

It tells of its progress twice a second, so it ends by itself once its owner has gone.
"""

import logging
import sys

import msgspec
import uvloop

from kwokfast import logs
from kwokfast.errors import ConfigError, StartupError
from kwokfast.kube.errors import ApiError
from kwokfast.standard_streams import keep_writes_whole
from kwokfast.study.play.messages import Message, RunRequest
from kwokfast.study.play.run import play


def _say(message: Message) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(message) + b"\n")
    sys.stdout.buffer.flush()


def main() -> None:
    keep_writes_whole()
    order = msgspec.json.decode(sys.stdin.buffer.read(), type=RunRequest)
    logs.configure("json", logging.WARNING)

    def tell(seconds: float, done: int, pods: int) -> None:
        _say(Message(progress=(seconds, done, pods)))

    try:
        _say(Message(run=uvloop.run(play(order, tell))))
    except ConfigError as error:
        _say(Message(bad_input=str(error)))
    except (StartupError, ApiError) as error:
        _say(Message(failure=str(error)))


if __name__ == "__main__":
    main()
