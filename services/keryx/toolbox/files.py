"""`file_tools`: read, list, search and write, under one root."""

import asyncio
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from keryx.contracts.encoding import whole_characters
from keryx.runtime import running_step
from keryx.toolbox.options import Count, checked
from keryx.toolbox.root import Root
from keryx.toolbox.searching import search
from keryx.tools.definition import AnyTool, Tool
from keryx.tools.errors import ToolError
from keryx.tools.files import Offset, listing_of, page_of
from keryx.tools.folder import Folder, explained

_DEEPEST = 20
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")  # they would forge a listing's lines


@checked
def file_tools(
    root: Annotated[str, Field(min_length=1)] | Path,
    *,
    read_only: bool = False,
    per_namespace: bool = False,
    max_bytes: Count = 2**20,
    prefix: str = "",
) -> list[AnyTool]:
    """`read_file`, `list_files`, `search_files` and `write_file`, confined to a folder.

    Args:
        root: It must be the same folder in every worker that runs tools.
        read_only: Leave `write_file` out.
        per_namespace: A job sees only the subfolder of its `memory_namespace`.
        max_bytes: The largest file that may be written.
        prefix: Put before each tool's name, for an agent with several roots.
    """
    place = Root(Path(root), read_only=read_only, per_namespace=per_namespace, prefix=prefix)

    async def read_file(path: str, offset: Offset = 0) -> str:
        """Read a text file.

        Args:
            path: Relative to the working folder, such as notes/today.md.
            offset: Leave it out, unless told to go on in a long file.
        """
        return await asyncio.to_thread(page_of, await place.folder(), path, offset)

    async def list_files(path: str = ".") -> str:
        """List the files in a folder.

        Args:
            path: Leave it out for the working folder.
        """
        return await asyncio.to_thread(listing_of, await place.folder(), path)

    async def search_files(
        text: Annotated[str, Field(min_length=1, max_length=500)], path: str = "."
    ) -> str:
        """Find the files and lines that hold some text, in upper or lower case.

        Args:
            text: A word or phrase. Plain text, not a pattern.
            path: Leave it out to search everywhere.
        """
        return await asyncio.to_thread(search, await place.folder(), text, path)

    async def write_file(path: str, content: str) -> str:
        """Write a text file. It replaces the whole file, so to add to one, read it first.

        Args:
            path: Relative to the working folder, such as notes/today.md. Folders are made for you.
            content: All of the file's text.
        """
        encoded = whole_characters(content).encode()
        if len(encoded) > max_bytes:
            raise ToolError(
                f"The content has {len(encoded):,} bytes, and a file may have {max_bytes:,}. "
                "Shorten it, or write several files."
            )
        if step := running_step.get(None):
            step.begin_repeatable_effect()
        return await asyncio.to_thread(_write, await place.folder(to_write=True), path, encoded)

    functions: list[Callable[..., Any]] = [read_file, list_files, search_files]
    functions += [] if read_only else [write_file]
    return [Tool(one, name=prefix + one.__name__, idempotent=True) for one in functions]


def _write(folder: Folder, path: str, content: bytes) -> str:
    with explained(path, "written"):
        place = folder.place_of(path)
        target = folder.root / place
        if path.endswith("/") or target.is_dir():
            raise ToolError(f"{path!r} is a folder. End the path with a file's name.")
        if target.exists() and not target.is_file():
            raise ToolError(f"{path!r} is not a regular file. Write to another path.")
        if _CONTROL.search(path) or len(place.parts) > _DEEPEST:
            raise ToolError(f"Write a plain path, on one line and at most {_DEEPEST} names deep.")
        folder.replace(place, content)
    return f"Wrote {len(content):,} bytes to {place}."
