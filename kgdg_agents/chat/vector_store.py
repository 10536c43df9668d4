"""Sentences' vectors, kept on disk so that a document is indexed once.

Format 1 is an SQLite table of keys, vectors and checksums. A key is a hash of the encoder and the
text, and no text is kept. It is only a cache: what is damaged or cannot be written is made again.
"""

import hashlib
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from warnings import warn

import numpy as np
import platformdirs

_FILE = "vectors-1.sqlite"
_SCHEMA = """
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB, checksum INT, used REAL);
CREATE INDEX IF NOT EXISTS by_use ON vectors (used);
"""
_SECONDS_TO_WAIT = 2


def cache_folder() -> Path:
    return Path(os.environ.get("KGDG_CACHE") or platformdirs.user_cache_dir("kgdg-agents"))


@dataclass(frozen=True)
class VectorStore:
    """Each call opens the file anew, so that threads and processes can share it."""

    folder: Path
    most_bytes: int

    def read(self, encoder: str, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """Those that it has."""
        found, keys = {}, {text: _key(encoder, text) for text in texts}

        def look_up(database: sqlite3.Connection) -> None:
            for text, key in keys.items():
                row = database.execute("SELECT vector, checksum FROM vectors WHERE key = ?", [key])
                vector, checksum = row.fetchone() or (None, None)
                if isinstance(vector, bytes) and checksum == zlib.crc32(key + vector):
                    found[text] = np.frombuffer(vector, "<f4")
            used = [(time.time(), keys[text]) for text in found]
            database.executemany("UPDATE vectors SET used = ? WHERE key = ?", used)

        self._try(look_up)
        return found

    def write(self, encoder: str, vectors: Mapping[str, np.ndarray]) -> None:
        """Beyond its size, those that were used longest ago go."""
        pairs = ((_key(encoder, text), v.astype("<f4").tobytes()) for text, v in vectors.items())
        rows = [(key, vector, zlib.crc32(key + vector), time.time()) for key, vector in pairs]

        def insert(database: sqlite3.Connection) -> None:
            database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?, ?, ?)", rows)
            self._shrink(database)

        self._try(insert)

    def _shrink(self, database: sqlite3.Connection) -> None:
        pages, free, size = (
            database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        if (share := self.most_bytes / ((pages - free) * size)) < 1:
            (count,) = database.execute("SELECT count(*) FROM vectors").fetchone()
            oldest = "SELECT key FROM vectors ORDER BY used, rowid LIMIT ?"
            surplus = count - int(0.9 * share * count)
            database.execute(f"DELETE FROM vectors WHERE key IN ({oldest})", [surplus])

    def _try(self, job: Callable[[sqlite3.Connection], None]) -> None:
        path = self.folder / _FILE
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(path, _SECONDS_TO_WAIT)) as database, database:
                database.executescript(_SCHEMA)
                job(database)
        except (sqlite3.OperationalError, OSError) as error:
            warn(
                f"Cannot keep indexes in {self.folder}: {error}. Set KGDG_CACHE to another folder, "
                "or give --cache-megabytes 0.",
                stacklevel=1,
            )
        except sqlite3.DatabaseError:
            with suppress(OSError):
                path.unlink()


def _key(encoder: str, text: str) -> bytes:
    return hashlib.blake2b(f"{encoder}\n{text}".encode(), digest_size=16).digest()
