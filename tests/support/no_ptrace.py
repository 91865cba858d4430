"""Runs a command for which ptrace is forbidden, as in a strict container."""

import ctypes
import errno
import os
import platform
import struct
import sys

_PTRACE = {"x86_64": 101, "aarch64": 117}[platform.machine()]
_LOAD_NUMBER, _JUMP_IF_EQUAL, _RETURN, _FAIL, _ALLOW = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER = 38, 22, 2

if __name__ == "__main__":
    rules = [
        (_LOAD_NUMBER, 0, 0, 0),
        (_JUMP_IF_EQUAL, 0, 1, _PTRACE),
        (_RETURN, 0, 0, _FAIL | errno.EPERM),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program, prctl = struct.pack("HP", len(rules), ctypes.addressof(code)), ctypes.CDLL(None).prctl
    assert prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
    assert prctl(_SET_SECCOMP, _FILTER, program) == 0
    os.execv(sys.argv[1], sys.argv[1:])
