"""Reads what a command says that it does. Nothing is ever run.

One word that is not understood makes the whole command unreadable, as it might do anything.
"""

import functools
import math
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kwokfast.kube.objects.types import Object

_MAX_LENGTH, _MAX_DEPTH = 16 << 10, 8
_SHELLS = ("sh", "bash", "ash", "dash")
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_UNKNOWN = "\0"  # stands in a word for a value that only the running container has
_TOKEN = re.compile(
    r"""(?:[ \t\r]|\\\n|\#[^\n]*)+
    | (?P<sign>&&|\|\||[;\n]|[12]?>&[12]|[12]?>>?)
    | (?P<word>(?:'[^']*'|"(?:[^"\\`]|\\.)*"|\\.|[^\s;&|<>()`'"\\])+)""",
    re.VERBOSE | re.DOTALL,
)
_PIECE = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|([^'"\\]+)""", re.DOTALL)
_VARIABLE = re.compile(r"""\\([$"\\`])|\$(?:(\w+)|\{(\w+)\}|(.?))""", re.DOTALL)


class Script(NamedTuple):
    seconds: float
    exit_code: int
    output: str
    files: Mapping[str, str]  # what `echo` has written, by path
    handles_sigterm: bool


class _Unreadable(Exception):
    pass


class _Token(NamedTuple):
    text: str
    is_sign: bool = False


@dataclass
class _Shell:
    environment: Mapping[str, str]
    seconds: float = 0.0
    status: int = 0
    stops_on_error: bool = False
    has_exited: bool = False
    output: str = ""
    files: dict[str, str] = field(default_factory=dict)

    @property
    def is_over(self) -> bool:
        return self.has_exited or self.seconds == math.inf


def script_of(container: Object, command: Sequence[str] | None = None) -> Script | None:
    """Read a container's own command, or else `command`, which is a probe's or a hook's."""
    words = (*container.get("command", ()), *container.get("args", ()))
    words = words if command is None else tuple(command)
    if not words or sum(map(len, words)) > _MAX_LENGTH:
        return None
    variables: tuple[tuple[str, str], ...] = ()
    if any("$" in word for word in words):
        given = container.get("env", ())
        variables = tuple(
            (it["name"], _UNKNOWN if "valueFrom" in it else it.get("value", "")) for it in given
        )
    return _read(words, variables)


@functools.lru_cache(maxsize=1024)
def _read(words: tuple[str, ...], variables: tuple[tuple[str, str], ...]) -> Script | None:
    shell = _Shell({name: it if len(it) < 256 else _UNKNOWN for name, it in variables})

    def expand(match: re.Match[str]) -> str:
        return shell.environment.get(match[1], match[0]) if match[1] else "$"

    try:
        _run(shell, [re.sub(r"\$(?:\$|\(([-.\w]+)\))", expand, word) for word in words], 0)
    except _Unreadable:
        return None
    is_pause = posixpath.basename(words[0]) == "pause"
    return Script(shell.seconds, shell.status, shell.output, shell.files, is_pause)


def _run(
    shell: _Shell, words: list[str], depth: int, target: tuple[str, str] | None = None
) -> None:
    """Take one simple command. `target` is the sign and the file that its output goes to."""
    name, arguments = posixpath.basename(words[0]), words[1:]
    last, shell.status = shell.status, 0
    if depth > _MAX_DEPTH:
        raise _Unreadable
    if name == "sleep" and arguments:
        shell.seconds += sum(map(_seconds, arguments))
    elif name == "pause":
        shell.seconds = math.inf
    elif name in ("true", "false", ":"):
        shell.status = int(name == "false")
    elif name == "echo":
        _echo(shell, arguments, target)
    elif name == "exit" and re.fullmatch(r"[0-9]{0,9}", " ".join(arguments)):
        shell.status, shell.has_exited = int(arguments[0]) % 256 if arguments else last, True
    elif name == "exec" and arguments and depth:
        _run(shell, arguments, depth + 1, target)
        shell.has_exited = True
    elif name == "set" and depth and re.fullmatch(r"-[eux]*(o pipefail)?", " ".join(arguments)):
        shell.stops_on_error |= "e" in arguments[0]
    elif name in _SHELLS:
        _run_shell(shell, arguments, depth + 1)
    else:
        raise _Unreadable


def _run_shell(shell: _Shell, arguments: list[str], depth: int) -> None:
    count = next((n for n, it in enumerate(arguments) if not re.fullmatch(r"-[ceuxl]+|--", it)), 0)
    options = "".join(arguments[:count])
    if "c" not in options or _UNKNOWN in arguments[count][:1]:
        raise _Unreadable
    outer, shell.stops_on_error = shell.stops_on_error, "e" in options
    _run_list(shell, _tokens(arguments[count], shell.environment), depth)
    shell.stops_on_error, shell.has_exited = outer, False


def _run_list(shell: _Shell, tokens: Iterator[_Token], depth: int, in_loop: bool = False) -> None:
    """What follows an exit or an endless wait is never reached, and so need not be readable."""
    joint = ";"
    while not shell.is_over:
        words, target, following = _next_command(tokens)
        if in_loop and words == ["done"]:
            # Nothing in it has ended the shell, and nothing will the next time round.
            shell.seconds = math.inf
        elif words and joint != ("&&" if shell.status else "||"):
            if words in (["while", "true"], ["while", ":"]):
                _run_list(shell, _loop_body(tokens), depth + 1, in_loop=True)
            else:
                _run(shell, words, depth, target)
            if shell.status and shell.stops_on_error and following not in ("&&", "||"):
                shell.has_exited = True
        if not following:
            if in_loop and not shell.is_over:
                raise _Unreadable
            return
        joint = following if words or following != "\n" else joint


def _loop_body(tokens: Iterator[_Token]) -> Iterator[_Token]:
    if next((each for each in tokens if each != ("\n", True)), None) != ("do", False):
        raise _Unreadable
    return tokens


def _next_command(tokens: Iterator[_Token]) -> tuple[list[str], tuple[str, str] | None, str]:
    """Return its words, where its output goes, and the sign after it, which at the end is empty."""
    words, target = [], None
    for text, is_sign in tokens:
        if not is_sign:
            words.append(text)
        elif ">" not in text:
            return words, target, text
        elif "&" not in text:
            if (file := next(tokens, _Token("", True))).is_sign:
                raise _Unreadable
            target = target if text.startswith("2") else (text, file.text)
    return words, target, ""


def _tokens(text: str, environment: Mapping[str, str]) -> Iterator[_Token]:
    def variable(match: re.Match[str]) -> str:
        if match[4] in ("(", "{"):
            raise _Unreadable
        return match[1] or environment.get(match[2] or match[3] or "", _UNKNOWN)

    def unquote(match: re.Match[str]) -> str:
        return match[1] or match[3] or _VARIABLE.sub(variable, match[2] or match[4] or "")

    position = 0
    while position < len(text):
        if not (match := _TOKEN.match(text, position)):
            raise _Unreadable
        position = match.end()
        if match["sign"]:
            yield _Token(match["sign"], True)
        elif match["word"]:
            yield _Token(_PIECE.sub(unquote, match["word"]))


def _seconds(text: str) -> float:
    if text in ("inf", "infinity"):
        return math.inf
    if not (match := re.fullmatch(r"([0-9]{1,30}(?:\.[0-9]*)?|\.[0-9]+)([smhd]?)", text)):
        raise _Unreadable
    return float(match[1]) * _UNITS[match[2]]


def _echo(shell: _Shell, arguments: list[str], target: tuple[str, str] | None) -> None:
    bare = arguments[:1] == ["-n"]
    text = " ".join(arguments[bare:]).replace(_UNKNOWN, "") + ("" if bare else "\n")
    if target is None or target[1] in ("/dev/stdout", "/dev/stderr"):
        shell.output += text
    else:
        sign, path = target
        shell.files[path] = (shell.files.get(path, "") if sign.endswith(">>") else "") + text
