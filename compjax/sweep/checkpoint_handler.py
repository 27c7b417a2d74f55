"""Lets Orbax store plain files. Importing this module imports Orbax, which is slow.

Orbax's own format for arrays needs file locks, which some cluster file systems lack.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import orbax.checkpoint as ocp

from compjax.files.atomic import replacing


class PlainFilesHandler(ocp.CheckpointHandler):  # type: ignore[misc]
    """Writes each file through to the disk, before Orbax deletes the older checkpoint."""

    def save(self, directory: PathLike[str], args: "PlainFiles") -> None:
        for name, content in args.contents.items():
            with replacing(Path(directory) / name) as path:
                path.write_bytes(content)

    def restore(self, directory: PathLike[str], args: object = None) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


@ocp.args.register_with_handler(PlainFilesHandler, for_save=True, for_restore=True)
@dataclass
class PlainFiles(ocp.args.CheckpointArgs):  # type: ignore[misc]
    """The files to save, by name."""

    contents: Mapping[str, bytes | memoryview]
