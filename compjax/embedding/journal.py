"""Features on disk as they are computed, so that a run can resume and needs little memory."""

import json
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from compjax.datasets.row_set import RowSet
from compjax.embedding.files import writing
from compjax.files.atomic import replacing
from compjax.messages import InputError

SECONDS_BETWEEN_SAVES = 10


class Journal:
    """A folder with a raw file of rows for each output, and a record of how many are safe.

    The record holds a fingerprint of those rows' pictures or texts alone. Replacing a broken one
    further on, or mending a label, keeps the work.
    """

    def __init__(
        self, folder: Path, inputs: RowSet, outputs: int, dtype: np.dtype, *, resume: bool
    ) -> None:
        self.folder = folder
        self._inputs = inputs
        self._dtype = dtype
        self._parts = [folder / f"{number}.rows" for number in range(outputs)]
        self._record = folder / "progress.json"
        self._saved_at = time.monotonic()
        self.rows, self._widths = self._recorded() if resume else (0, [])
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            if not self.rows:
                self._record.unlink(missing_ok=True)
            # What was appended after the last record may be incomplete.
            lengths = self._lengths(self.rows, self._widths)
            for part, length in zip(self._parts, lengths, strict=True):
                part.touch()
                os.truncate(part, length)

    def append(self, features: Sequence[np.ndarray]) -> None:
        """Add a batch of rows, as one array for each output."""
        widths = [array.shape[1] for array in features]
        if self._widths and widths != self._widths:
            raise InputError(
                f"The features were {self._widths[0]} wide, and from row {self.rows:,} they are "
                f"{widths[0]} wide. Pool them, or give size= so that all pictures have one size."
            )
        for array in features:
            fits = (np.abs(array) <= np.finfo(self._dtype).max).all(axis=1)
            if not fits.all():
                row_id = self._inputs.row_ids[self.rows + int(fits.argmin())]
                raise InputError(
                    f"The features of {self._inputs.noun} {row_id} are NaN, or too large for "
                    f"{self._dtype}. Check the model's weights, and leave --dtype and --store at "
                    "float32."
                )
        with writing(self.folder):
            for part, array in zip(self._parts, features, strict=True):
                with part.open("ab") as file:
                    file.write(array.astype(self._dtype).tobytes())
        self.rows += len(features[0])
        self._widths = widths
        if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        """Bring the rows to the disk, and then record how many they are."""
        record = {
            "rows": self.rows,
            "widths": self._widths,
            "pictures": self._inputs.fingerprint(self.rows),
        }
        with writing(self._record), replacing(self._record) as temporary:
            for part in self._parts:
                with part.open("ab") as rows:
                    os.fsync(rows.fileno())
            temporary.write_text(json.dumps(record), "utf-8")
        self._saved_at = time.monotonic()

    def copy_features(self, output: int, target: IO[bytes]) -> None:
        """Write one output's rows as a .npy file."""
        shape = self.rows, self._widths[output]
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(target, header)
        with self._parts[output].open("rb") as rows:
            shutil.copyfileobj(rows, target)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _recorded(self) -> tuple[int, list[int]]:
        """The number of safe rows and each output's width. No rows, if they cannot be trusted."""
        try:
            record: dict[str, Any] = json.loads(self._record.read_bytes())
            rows = int(record["rows"])
            widths = list(record["widths"])
            lengths = zip(self._parts, self._lengths(rows, widths), strict=True)
            complete = all(part.stat().st_size >= length for part, length in lengths)
            if complete and record["pictures"] == self._inputs.fingerprint(rows):
                return rows, widths
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return 0, []

    def _lengths(self, rows: int, widths: list[int]) -> list[int]:
        """The bytes that so many rows take in each output's file."""
        if not widths:
            return [0] * len(self._parts)
        return [rows * width * self._dtype.itemsize for width in widths]
