"""Options and error handling that several commands share."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import click

from kwokfast.config import values
from kwokfast.errors import StartupError
from kwokfast.kube.errors import ApiError

F = TypeVar("F", bound=Callable[..., Any])


if TYPE_CHECKING:
    _ParamType = click.ParamType[Any]
else:
    _ParamType = click.ParamType  # older releases of click do not take a type argument


class ParsedParam(_ParamType):
    """A value read by one of our parsers, whose ValueError has the remedy."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _pod_name(text: str) -> tuple[str, str]:
    namespace, slash, name = text.partition("/")
    if not slash or not name or "/" in name:
        raise ValueError(f"{text!r} is not NAMESPACE/POD")
    return values.namespace(namespace), name


NAME = ParsedParam("NAME", values.plain_name)
POD_NAME = ParsedParam("NAMESPACE/POD", _pod_name)


def options(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorate in reversed(decorators):
            function = decorate(function)
        return function

    return apply


def connection_options(function: F) -> F:
    return options(
        click.option(
            "--kubeconfig",
            default="",
            envvar="KWOKFAST_KUBECONFIG",
            metavar="FILE",
            help="Default: as kubectl.",
        ),
        click.option(
            "--context",
            default="",
            envvar="KWOKFAST_CONTEXT",
            metavar="NAME",
            help="Kubeconfig context.",
        ),
        click.option(
            "--master",
            default="",
            envvar="KWOKFAST_MASTER",
            metavar="URL",
            help="API server address.",
        ),
    )(function)


def _interrupt_again(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an interrupt that meets a fork hook or a finaliser, so send another."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)).start()
    else:
        sys.__unraisablehook__(lost)


@contextlib.contextmanager
def plain_failures() -> Iterator[None]:
    """Turn expected failures into one message, and let SIGTERM and SIGHUP act as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    sys.unraisablehook = _interrupt_again
    try:
        yield
    except (StartupError, ApiError) as error:
        raise click.ClickException(str(error)) from None
