"""The size of a table's files and row groups.

On Fabric's smaller capacities, Direct Lake reads at most 1,000 files and 1,000 row groups of a table. It is quickest
with a million rows or more in a group.
"""

import logging

from deltalake import DeltaTable, WriterProperties

log = logging.getLogger(__name__)

FILE_BYTES = 64 << 20
# The writer holds one row group in memory, already compressed.
WRITER_PROPERTIES = WriterProperties(compression="SNAPPY", max_row_group_size=8 << 20, max_row_group_bytes=32 << 20)
MOST_SMALL_FILES = 50
_SMALL_FILE_BYTES = FILE_BYTES // 4


def compact_small_files(table: DeltaTable) -> None:
    """Join the small files that appends and merges leave, once there are many. No row changes."""
    sizes = table.get_add_actions()["size_bytes"].to_pylist()
    if sum(size < _SMALL_FILE_BYTES for size in sizes) <= MOST_SMALL_FILES:
        return
    done = table.optimize.compact(target_size=FILE_BYTES, max_concurrent_tasks=1, writer_properties=WRITER_PROPERTIES)
    if done["numFilesRemoved"]:
        log.info("Compacted %s small files into %s.", done["numFilesRemoved"], done["numFilesAdded"])
