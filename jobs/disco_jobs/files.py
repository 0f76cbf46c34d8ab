"""Finds a table's files, with no engine running."""

from pathlib import Path, PurePosixPath

import pyarrow as pa
from pyarrow import fs

from disco.errors import ConfigError, DataError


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
        if any(entry.base_name in ("_delta_log", ".hoodie") for entry in entries):
            raise DataError(
                f"{root} is a Delta or Hudi table, whose files include deleted rows. "
                "Give its name in Spark's catalog as `table`."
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


def open_stream(system: fs.FileSystem, file: fs.FileInfo) -> pa.NativeFile:
    """Decompresses by the file's extension, as Spark does."""
    return system.open_input_stream(file.path, compression="detect")


def _is_hidden(name: str) -> bool:
    return name.startswith(("_", ".")) and "=" not in name
