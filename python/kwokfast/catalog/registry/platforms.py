"""Which of an index's platforms a node runs, and which of them it prefers, as containerd has it."""

import re

from kwokfast.config.files.schema import Excerpt

_ALIASES = {
    "x86_64": ("amd64", None), "x86-64": ("amd64", None), "aarch64": ("arm64", None),
    "i386": ("386", ""), "armhf": ("arm", "v7"), "armel": ("arm", "v6"),
}  # fmt: skip
_USUAL_VERSIONS = {"amd64": (1, 0), "arm64": (8, 0), "arm": (7, 0)}
# A 64-bit node falls back on a 32-bit image, up to this version.
_FALLBACKS = {"amd64": ("386", (0, 0)), "arm64": ("arm", (8, 0))}

_Version = tuple[int, int]


class Platform(Excerpt, frozen=True):
    os: str = ""
    architecture: str = ""
    variant: str = ""

    def __str__(self) -> str:
        parts = (self.os, self.architecture, self.variant)
        return "/".join(re.sub(r"[^\w.-]", "?", part) for part in parts if part)


def parse_platform(text: str) -> Platform:
    if not (match := re.fullmatch(r"(\w+)/([\w-]+)(?:/([\w.]+))?", text)):
        raise ValueError(f"{text!r} is not a platform; write one like linux/amd64 or linux/arm/v7")
    return Platform(os=match[1], architecture=match[2], variant=match[3] or "")


def preference(node: Platform, image: Platform) -> tuple[bool, _Version] | None:
    """Return None if the node cannot run the image. Otherwise, the greater is the better."""
    (own, newest), (architecture, version) = _normal(node), _normal(image)
    if node.os.lower() != (image.os.lower() or "linux"):
        return None
    if isinstance(newest, str) or isinstance(version, str):
        return (True, (0, 0)) if (own, newest) == (architecture, version) else None
    if architecture == own:
        # Arm's 9.x includes 8.(x + 5).
        newest = (8, newest[1] + 5) if (own, newest[0], version[0]) == ("arm64", 9, 8) else newest
        return (True, version) if version <= newest else None
    narrower, newest = _FALLBACKS.get(own, ("", (0, 0)))
    return (False, version) if architecture == narrower != "" and version <= newest else None


def _normal(platform: Platform) -> tuple[str, _Version | str]:
    """A variant that is no version stays text, and matches only itself."""
    name = platform.architecture.lower()
    architecture, implied = _ALIASES.get(name, (name, None))
    variant = platform.variant.lower() if implied is None else implied
    if not variant:
        return architecture, _USUAL_VERSIONS.get(architecture, (0, 0))
    found = re.fullmatch(r"v?([0-9]{1,2})(?:\.([0-9]{1,2}))?", variant)
    if found and architecture in _USUAL_VERSIONS:
        return architecture, (int(found[1]), int(found[2] or 0))
    return architecture, variant
