"""All that a program can be written against: names, arguments, commands and flags.

Run as a module, this prints the record that a release keeps beside its sample files.
"""

import inspect

import click

import kwokfast
from kwokfast import cli
from kwokfast.config.command_line import controller_options
from kwokfast.config.settings import FLAGS


def public_names():
    for name in kwokfast.__all__:
        yield f"name {name}"
        if not inspect.isclass(owner := getattr(kwokfast, name)):
            continue
        for member, value in vars(owner).items():
            if member.startswith("_") and member not in ("__init__", "__enter__", "__exit__"):
                continue
            yield f"name {name}.{member}"
            if inspect.isfunction(value):
                yield from _arguments(f"{name}.{member}", value)


def _arguments(title, function):
    for position, argument in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if argument.kind is argument.KEYWORD_ONLY else position
        default = "" if argument.default is argument.empty else f"={argument.default!r}"
        yield f"argument {title} {place} {argument.name}{default}"


def flags():
    yield from (f"variable KWOKFAST_{name.upper()}" for name in FLAGS)
    yield from (f"default {name}={flag.default}" for name, flag in FLAGS.items())
    yield from _flags("kwokfast", cli._Commands(params=controller_options()))


def _flags(title, command):
    yield f"command {title}"
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            yield from (
                f"flag {title} {each}" for each in parameter.opts + parameter.secondary_opts
            )
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _flags(f"{title} {name}", command.get_command(context, name))


def surface():
    return sorted({*public_names(), *flags()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
