"""The tables of a library. Paths are absolute, as the bytes of `os.fsencode`.

Stored names never change, so some tables and columns have another name in Python.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

REVISION = "0003"  # the newest in `migrations`
MEMORY_SOURCE_ID = 0  # of the items that `add` stores; it has no row in `sources`

metadata = MetaData()


def _required_column(name: str, *arguments: Any, **options: Any) -> Column[Any]:
    return Column(name, *arguments, nullable=False, **options)


def _image_id_column() -> Column[Any]:
    return Column("image_id", Integer, ForeignKey("images.id", ondelete="CASCADE"), primary_key=True)


# Settings

# One row. `version` increases with every commit, and `index_version` when an active basis or its segments change.
state = Table(
    "state",
    metadata,
    _required_column("version", Integer),
    _required_column("layout", Integer, key="index_version"),
    _required_column("features", Text),
    _required_column("exclude", JSON, key="exclude_patterns"),
    _required_column("shards", Integer, key="shard_count", server_default=text("0")),
    _required_column("siblings", Integer, key="parent_shard_count", server_default=text("0")),  # set in a shard
)
models = Table(
    "models",
    metadata,
    Column("space", Text, primary_key=True),
    _required_column("name", Text),
    _required_column("revision", Text),
)

# Local directories. A file is an asset and, if it has an `image_id`, also that asset's item.

roots = Table("roots", metadata, Column("path", LargeBinary, primary_key=True), Column("inode", Integer))
excluded_paths = Table(
    "forgotten",
    metadata,
    Column("path", LargeBinary, primary_key=True),
    Column("relative", LargeBinary),
    *(Column(name, Integer) for name in ("inode", "size", "mtime_ns")),
)
offline_paths = Table(
    "offline", metadata, Column("path", LargeBinary, primary_key=True), _required_column("reason", Text)
)
directories = Table(
    "folders",
    metadata,
    Column("id", Integer, primary_key=True),
    _required_column("path", LargeBinary, unique=True),
    Column("joint", Text, key="boundary_type"),
)
files = Table(
    "files",
    metadata,
    Column("folder_id", Integer, ForeignKey("folders.id"), key="directory_id", primary_key=True),
    Column("name", LargeBinary, primary_key=True),
    _required_column("size", Integer),
    _required_column("mtime_ns", Integer),
    _required_column("ctime_ns", Integer),
    _required_column("inode", Integer, index=True),
    Column("image_id", Integer, ForeignKey("images.id"), index=True),
    Column("reason", Text, key="skip_reason"),
    sqlite_with_rowid=False,
)

# All other sources

# `version` is set once the source has been indexed completely. `problem` says why it was not, or is offline.
sources = Table(
    "sources",
    metadata,
    Column("id", Integer, primary_key=True),
    _required_column("uri", LargeBinary, unique=True),
    Column("version", Text),
    Column("problem", Text),
    _required_column("is_offline", Boolean),
)
# The fields of `AssetRecord`, then the item's key, and its image or the reason why the asset was skipped.
items = Table(
    "items",
    metadata,
    Column("source_id", Integer, primary_key=True),
    Column("name", Text, primary_key=True),
    _required_column("size", Integer),
    Column("version", Text),
    Column("offset", Integer),
    Column("key", Text),
    Column("image_id", Integer, ForeignKey("images.id", ondelete="CASCADE"), index=True),
    Column("skip_reason", Text),
    sqlite_with_rowid=False,
)

# Images

images = Table(
    "images",
    metadata,
    Column("id", Integer, primary_key=True),
    _required_column("digest", LargeBinary, unique=True),
    _required_column("width", Integer),
    _required_column("height", Integer),
    sqlite_autoincrement=True,
)
# Substitutes for the originals of in-memory assets.
proxy_images = Table("originals", metadata, _image_id_column(), _required_column("data", LargeBinary))
image_metadata = Table(
    "notes",
    metadata,
    _image_id_column(),
    Column("taken", Text, index=True),
    Column("camera", Text),
    Column("latitude", Float),
    Column("longitude", Float),
)
# Images that a migration has marked to be read again: for their metadata, and with `needs_decoding` their preview.
stale_images = Table("stale_images", metadata, _image_id_column(), _required_column("needs_decoding", Boolean))
# Images that lost an item during a run. They are deleted at its end, unless another item refers to them by then.
orphan_candidates = Table("loose", metadata, _image_id_column())
# Embedded keywords and user tags. A user tag outlives its image, with a null `image_id`, in case the content returns.
tags = Table(
    "tags",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("folded", Text, key="folded_name", primary_key=True),
    _required_column("name", Text),
    _required_column("own", Boolean, key="is_user_tag"),
    Column("image_id", Integer),
    Index("ix_tags_folded", "folded_name", "image_id"),
    sqlite_with_rowid=False,
)
# Changed or deleted files whose image has user tags. `pixel_digest` is null once another image has inherited them.
tag_origins = Table(
    "tag_origins",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("path", LargeBinary, primary_key=True),
    Column("pixel_digest", LargeBinary),
    sqlite_with_rowid=False,
)
# Pairs of digests that the user has labelled as distinct images.
excluded_pairs = Table(
    "different",
    metadata,
    Column("low", LargeBinary, primary_key=True),
    Column("high", LargeBinary, primary_key=True),
)

# The vector store

previews = Table("previews", metadata, _image_id_column(), _required_column("jpeg", LargeBinary))
# In a sharded library, the catalog's rows are empty and only record which images have an embedding.
embeddings = Table(
    "embeddings",
    metadata,
    _image_id_column(),
    Column("space", Text, primary_key=True),
    _required_column("float16", LargeBinary),
)
# Deleted images whose vectors may still be in a segment or a shard.
tombstones = Table("tombstones", metadata, Column("image_id", Integer, primary_key=True))
# The fields of `TrainedCodec`. A row is immutable, and becomes `active` once every image is projected on it.
bases = Table(
    "bases",
    metadata,
    Column("id", Integer, primary_key=True),
    _required_column("recipe", Text),
    _required_column("active", Boolean),
    _required_column("pictures", Integer, key="training_size"),
    _required_column("planned", Integer, key="planned_size"),
    _required_column("samples", Integer),
    _required_column("total_variance", Float),
    _required_column("variances", LargeBinary),
    _required_column("mean", LargeBinary),
    _required_column("axes", LargeBinary),
    _required_column("codebook", LargeBinary),
    _required_column("space", Text),
    _required_column("rank", Integer),
    _required_column("whiten", Float),
    _required_column("unit", Boolean, key="normalize"),
    _required_column("local", Boolean, key="is_local"),
    _required_column("checksum", Integer),  # CRC-32 of the four blobs, in order
    Column("last_image_id", Integer),
    _required_column("erasure_count", Integer, server_default=text("0")),
    _required_column("fitted_at", Float, server_default=text("0")),
    sqlite_autoincrement=True,
)
projections = Table(
    "projections",
    metadata,
    Column("basis_id", Integer, ForeignKey("bases.id", ondelete="CASCADE"), primary_key=True),
    Column("image_id", Integer, primary_key=True),
    _required_column("codes", LargeBinary),
    sqlite_with_rowid=False,
)
# The manifest of FAISS files, with the fields of `Segment`.
segments = Table(
    "segments",
    metadata,
    Column("name", Text, primary_key=True),
    _required_column("basis_id", Integer, ForeignKey("bases.id", ondelete="CASCADE")),
    _required_column("after", Integer, key="after_id"),
    _required_column("upto", Integer, key="last_id"),
    _required_column("pictures", Integer, key="image_count"),
    _required_column("checksum", Integer),
    _required_column("stamp", Text, key="file_stamp"),
)
