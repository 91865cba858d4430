"""Makes the paths in a user's flags absolute, for the programs that run beside etcd's socket."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

_TAKES_PATHS = re.compile(
    r"(?!-+runtime-config$)-[-a-z0-9]*"
    r"(file|-dir|-path|-config|-key|-certificate|-authority|log-outputs)"
)
_NO_FILES = ("", "-", "default", "stdout", "stderr", "systemd/journal")


def with_absolute_paths(flags: Sequence[str], folder: str) -> Iterator[str]:
    """A value may follow its flag's equals sign, or be the next word."""

    def absolute(paths: str) -> str:
        return ",".join(it if it in _NO_FILES else str(Path(folder, it)) for it in paths.split(","))

    for before, word in zip(["", *flags], flags, strict=False):
        name, sign, value = word.partition("=")
        if _TAKES_PATHS.fullmatch(before):
            yield absolute(word)
        elif sign and _TAKES_PATHS.fullmatch(name):
            yield f"{name}={absolute(value)}"
        else:
            yield word
