"""Checks that an object has the fields that will be read from it."""

import msgspec

from kwokfast.errors import MalformedObject
from kwokfast.kube.objects.types import Object


class Named(msgspec.Struct, rename="camel", kw_only=True, gc=False):
    """The metadata that every stored object has."""

    name: str
    resource_version: str


def check(resource: Object, fields: type[msgspec.Struct]) -> Object:
    """Return the object. The error names a field and a type, and quotes no value."""
    try:
        msgspec.convert(resource, fields)
    except msgspec.ValidationError as error:
        raise MalformedObject(str(error)) from None
    return resource
