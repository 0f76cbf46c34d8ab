"""Finds a table's files, without Spark. `pyarrow.dataset` keeps empty files and skips `_key=1` folders."""

import re
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pyarrow import fs

from disco.errors import ConfigError, DataError

TABLE_LOG = r"/(_delta_log|\.hoodie|metadata/[^/]+\.metadata\.json(\.gz)?)$"


def file_system(path: str) -> tuple[fs.FileSystem, str]:
    """The file system that holds `path`, and the path within it."""
    if "://" not in path:
        return fs.LocalFileSystem(), str(Path(path).absolute())
    system, root = fs.FileSystem.from_uri(path.replace("s3a://", "s3://", 1))
    return system, root.rstrip("/")


def data_files(path: str) -> list[fs.FileInfo]:
    """The file, or those under the folder by name, without empty ones and markers such as `_SUCCESS`."""
    system, root = file_system(path)
    found = system.get_file_info(root)
    if found.type == fs.FileType.NotFound:
        raise ConfigError(f"There is no file or folder at {root}.")
    if found.is_file:
        if _is_hidden(found.base_name):
            raise DataError(f"Spark skips a file whose name starts with _ or a dot. Rename {root}.")
        files = [found]
    else:
        entries = system.get_file_info(fs.FileSelector(root, recursive=True))
        if _is_versioned(system, PurePosixPath(root), entries):
            raise DataError(
                f"{root} is a Delta, Hudi or Iceberg table, or part of one, whose files include deleted "
                "rows. Give its name in Spark's catalog as `table`."
            )
        files = [
            entry
            for entry in entries
            if entry.is_file and not any(map(_is_hidden, PurePosixPath(entry.path).relative_to(root).parts))
        ]
    return sorted((file for file in files if file.size), key=lambda file: file.path)


def is_parquet(system: fs.FileSystem, file: fs.FileInfo) -> bool:
    with system.open_input_file(file.path) as stream:
        return bool(stream.read(4) == b"PAR1") or file.extension.lower() == "parquet"


def _is_versioned(system: fs.FileSystem, folder: PurePosixPath, entries: list[fs.FileInfo]) -> bool:
    """Looks for a table's log in the folder, and above it if it is a partition or Iceberg's `data`."""
    paths = [entry.path for entry in entries]
    with suppress(OSError):  # the account may be allowed to read this folder alone
        while folder.name == "data" or "=" in folder.name:
            folder = folder.parent
            for entry in system.get_file_info(fs.FileSelector(str(folder))):
                is_log = entry.base_name == "metadata" and not entry.is_file
                inside = system.get_file_info(fs.FileSelector(entry.path)) if is_log else []
                paths += [entry.path, *(file.path for file in inside)]
    return any(re.search(TABLE_LOG, path) for path in paths)


def _is_hidden(name: str) -> bool:
    return name.startswith(("_", ".")) and "=" not in name
