"""`check/files.txt`: the files of a folder that vela-lite wrote, each with a digest that shows an edit."""

import hashlib
import os
import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

LISTING = "check/files.txt"

_LINE = re.compile(r"(?:([0-9a-f]{16})  )?([^\0]+)")
# Format 1 lists names alone, and only these. The braces stand for the model's name.
_FORMAT_1_FILES = (
    r"{0}(\.[ch]|_data\.[ch]|_kernels\.h|_vela\.tflite)|selftest/{0}_selftest\.[ch]|report\.(json|html)"
    r"|check/(program\.json|vectors\.npz)|(zephyr/)?CMakeLists\.txt|zephyr/(module\.yml|Kconfig)"
    r"|library\.(json|properties)|examples/run_{0}/run_{0}\.ino|VelaLite\.{0}\.pdsc|pack/VelaLite\.{0}\..*"
)


@dataclass(frozen=True)
class Listing:
    """What an earlier compile left in a folder."""

    model: str | None
    files: list[str]  # those that are still there, as ordinary files
    edited: list[str]


def write_listing(files: Mapping[str, bytes]) -> bytes:
    return "".join(f"{digest(files[name])}  {name}\n" for name in sorted(files)).encode()


def read_listing(folder: Path) -> Listing:
    """Passes over each line that no release wrote, so that the file which it names is left alone."""
    if not (listing := folder / LISTING).is_file():
        return Listing(None, [], [])
    lines = map(_LINE.fullmatch, listing.read_text("utf-8-sig", "replace").splitlines())
    digests = {line[2]: line[1] for line in lines if line}
    model = next((match[1] for name in digests if (match := re.fullmatch(r"(\w+)_kernels\.h", name))), None)
    is_format_1 = not any(digests.values())
    files = [
        name
        for name in digests
        if (re.fullmatch(_FORMAT_1_FILES.format(model), name) if is_format_1 else digests[name])
        and os.path.isfile(folder / name)  # noqa: PTH113  (a name may be too long for Path.is_file)
        and (folder / name).parent.resolve().is_relative_to(folder)
    ]

    def is_edited(name: str) -> bool:
        if is_format_1:  # the listing was written last
            return (folder / name).stat().st_mtime_ns > listing.stat().st_mtime_ns
        return digest((folder / name).read_bytes()) != digests[name]

    return Listing(model if files else None, [*files, LISTING], list(filter(is_edited, files)))


def digest(content: bytes) -> str:
    """The digest ignores what version control on Windows changes: a byte order mark, and line endings."""
    return hashlib.sha256(content.removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")).hexdigest()[:16]
