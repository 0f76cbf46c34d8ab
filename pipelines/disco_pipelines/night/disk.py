"""Recognises a full disk, which each engine reports in its own way."""

import shutil
import traceback
from pathlib import Path

SIGNS = ("No space left on device", "Disk quota exceeded", "database or disk is full")
NEARLY_FULL = 2**20  # bytes free


def full_disk_message(error: BaseException) -> str | None:
    """Spark and Ray bury the cause deep in a chain of errors."""
    story = "".join(traceback.format_exception(error))
    sign = next((sign for sign in SIGNS if sign in story), None)
    return sign and (
        f"The disk is full ({sign}). Free some space for the output folder or for temporary files, "
        "and run the command again."
    )


def is_full(folder: Path) -> bool:
    return folder.exists() and shutil.disk_usage(folder).free < NEARLY_FULL
