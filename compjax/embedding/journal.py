"""Features on disk as they are computed, so that a run can resume and needs little memory."""

import json
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from compjax.datasets import ImageSet
from compjax.embedding.files import replacing, writing
from compjax.messages import InputError

SECONDS_BETWEEN_SAVES = 10


class Journal:
    """A folder with a raw file of rows for each output, and a record of how many are safe.

    The record holds a fingerprint of those rows' pictures alone. Replacing a broken picture
    further on, or mending a label, keeps the work.
    """

    def __init__(
        self, folder: Path, images: ImageSet, outputs: int, dtype: np.dtype, *, resume: bool
    ) -> None:
        self.folder, self._images, self._dtype = folder, images, dtype
        self._parts = [folder / f"{number}.rows" for number in range(outputs)]
        self._record = folder / "progress.json"
        self._saved_at = time.monotonic()
        self.rows, self._widths = self._recorded() if resume else (0, [])
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            if not self.rows:
                self._record.unlink(missing_ok=True)
            # What was appended after the last record may be incomplete.
            for part, length in zip(
                self._parts, self._lengths(self.rows, self._widths), strict=True
            ):
                part.touch()
                os.truncate(part, length)

    def append(self, features: Sequence[np.ndarray]) -> None:
        widths = [array.shape[1] for array in features]
        if widths != (self._widths or widths):
            raise InputError(
                f"The features were {self._widths[0]} wide, and from row {self.rows:,} they are "
                f"{widths[0]} wide. Give size=, so that all pictures have one size."
            )
        for array in features:
            fits = (np.abs(array) <= np.finfo(self._dtype).max).all(axis=1)
            if not fits.all():
                row_id = self._images.row_ids[self.rows + int(fits.argmin())]
                raise InputError(
                    f"The features of picture {row_id} are NaN, or too large for {self._dtype}. "
                    "Check the model's weights, and leave --dtype and --store at float32."
                )
        with writing(self.folder):
            for part, array in zip(self._parts, features, strict=True):
                with part.open("ab") as file:
                    file.write(array.astype(self._dtype).tobytes())
        self.rows, self._widths = self.rows + len(features[0]), widths
        if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        record = {
            "rows": self.rows,
            "widths": self._widths,
            "pictures": self._images.fingerprint(self.rows),
        }
        with replacing(self._record) as file:
            for part in self._parts:
                with part.open("ab") as rows:
                    os.fsync(rows.fileno())
            file.write(json.dumps(record).encode())
        self._saved_at = time.monotonic()

    def features(self, output: int) -> np.ndarray:
        shape = self.rows, self._widths[output]
        return np.memmap(self._parts[output], self._dtype, "r", shape=shape)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _recorded(self) -> tuple[int, list[int]]:
        try:
            record: dict[str, Any] = json.loads(self._record.read_bytes())
            rows, widths = int(record["rows"]), list(record["widths"])
            lengths = zip(self._parts, self._lengths(rows, widths), strict=True)
            complete = all(part.stat().st_size >= length for part, length in lengths)
            if complete and record["pictures"] == self._images.fingerprint(rows):
                return rows, widths
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return 0, []

    def _lengths(self, rows: int, widths: list[int]) -> list[int]:
        return [rows * width * self._dtype.itemsize for width in widths or [0] * len(self._parts)]
