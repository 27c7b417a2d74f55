"""The folder that a command writes to. Work is replaced only in a folder that the user names."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from compjax.messages import InputError
from compjax.results.folder import claim, unwritable
from compjax.sweep import cluster


@contextmanager
def output_folder(
    named: Path | None, stem: str, goes_on_in: Callable[[Path], bool] | None = None
) -> Iterator[Path]:
    """The folder that the user named, or else one of `stem`, `stem-2` and so on.

    Of those, it is the first in which this run can go on, or else a new one. All processes must
    call this together.

    Args:
        named: The value of `--out`.
        stem: The first default folder's name.
        goes_on_in: Whether a folder holds this run's unfinished work, and no other.
    """
    if named is not None:
        yield named
        return
    for name in cluster.decided(lambda: _existing(stem)):
        with ExitStack() as held:
            if goes_on_in is not None and _take(Path(name), goes_on_in, held):
                yield Path(name)
                return

    folder = Path(cluster.decided(lambda: _make_new(stem)))
    try:
        yield folder
    finally:
        if cluster.is_primary() and not _has_files(folder):
            shutil.rmtree(folder, ignore_errors=True)


def _existing(stem: str) -> list[str]:
    """The default folders that there are, in the order of their numbers."""
    names = [path.name for path in Path().glob(f"{stem}*") if path.is_dir()]
    numbered = [name for name in names if re.fullmatch(rf"{stem}(-\d+)?", name)]
    return sorted(numbered, key=lambda name: (len(name), name))


def _take(folder: Path, goes_on_in: Callable[[Path], bool], held: ExitStack) -> bool:
    """Claim a folder for as long as `held` lasts, if this run can go on in it."""
    try:
        # A claim on another run's folder, however brief, could turn that run away.
        if not goes_on_in(folder):
            return False
        cluster.on_primary(lambda: held.enter_context(claim(folder)))
        # The run that held it may have finished meanwhile.
        return goes_on_in(folder)
    except InputError:
        return False  # It is in use, or cannot be read or written.


def _make_new(stem: str) -> str:
    """Make the first default folder that is missing. No two runs can, even without locks."""
    for number in count(1):
        folder = Path(stem if number == 1 else f"{stem}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        except OSError as error:
            raise unwritable(folder, error) from None
        break
    return folder.name


def _has_files(folder: Path) -> bool:
    """Whether a run left anything. Its locks are empty, and do not count."""
    return any(path.is_file() and path.stat().st_size > 0 for path in folder.rglob("*"))
