"""Bases hold their space's name, its coding and a checksum. Models and embeddings belong to a space. Roots and
forgotten paths can be known again. Pictures have notes, tags and keys, and a library may have shards.
"""

import zlib

from alembic import context, op

revision = "0002"
down_revision = "0001"

STATEMENTS = """
ALTER TABLE bases ADD COLUMN space TEXT NOT NULL DEFAULT '';
ALTER TABLE bases ADD COLUMN rank INTEGER NOT NULL DEFAULT 0;
ALTER TABLE bases ADD COLUMN whiten FLOAT NOT NULL DEFAULT 0;
ALTER TABLE bases ADD COLUMN unit BOOLEAN NOT NULL DEFAULT 1;
ALTER TABLE bases ADD COLUMN local BOOLEAN NOT NULL DEFAULT 0;
ALTER TABLE bases ADD COLUMN checksum INTEGER NOT NULL DEFAULT 0;
UPDATE bases SET space = 'pixels', rank = 96, whiten = 0.4 WHERE recipe = 'pixels-32/1';
UPDATE bases SET space = 'pixels', rank = 128, unit = 0 WHERE recipe = 'pixels-128/1';
UPDATE bases SET space = 'colour', rank = 96, whiten = 0.5 WHERE recipe = 'colour/1';
UPDATE bases SET space = 'edges', rank = 48, whiten = 0.5 WHERE recipe = 'edges/1';
UPDATE bases SET space = 'patches', rank = 32, whiten = 0.5, local = 1 WHERE recipe = 'patches/1';
UPDATE bases SET space = 'neural', rank = 128 WHERE recipe = 'neural/1';

ALTER TABLE roots ADD COLUMN inode INTEGER;
ALTER TABLE forgotten ADD COLUMN relative BLOB;
ALTER TABLE forgotten ADD COLUMN inode INTEGER;
ALTER TABLE forgotten ADD COLUMN size INTEGER;
ALTER TABLE forgotten ADD COLUMN mtime_ns INTEGER;

CREATE TABLE models (space TEXT NOT NULL PRIMARY KEY, name TEXT NOT NULL, revision TEXT NOT NULL);
INSERT INTO models SELECT 'neural', model, revision FROM state WHERE model IS NOT NULL;
ALTER TABLE state RENAME TO old_state;
CREATE TABLE state (
    version INTEGER NOT NULL, layout INTEGER NOT NULL, features TEXT NOT NULL, exclude JSON NOT NULL,
    shards INTEGER DEFAULT 0 NOT NULL, siblings INTEGER DEFAULT 0 NOT NULL
);
INSERT INTO state SELECT version, layout, features, exclude, 0, 0 FROM old_state;
DROP TABLE old_state;

CREATE TABLE keyed (
    "key" TEXT NOT NULL PRIMARY KEY, image_id INTEGER NOT NULL,
    FOREIGN KEY(image_id) REFERENCES images (id) ON DELETE CASCADE
) WITHOUT ROWID;
CREATE INDEX ix_keyed_image_id ON keyed (image_id);
CREATE TABLE originals (
    image_id INTEGER NOT NULL PRIMARY KEY, data BLOB NOT NULL,
    FOREIGN KEY(image_id) REFERENCES images (id) ON DELETE CASCADE
);
CREATE TABLE notes (
    image_id INTEGER NOT NULL PRIMARY KEY, taken TEXT, camera TEXT, latitude FLOAT, longitude FLOAT,
    FOREIGN KEY(image_id) REFERENCES images (id) ON DELETE CASCADE
);
CREATE INDEX ix_notes_taken ON notes (taken);
CREATE TABLE tags (
    digest BLOB NOT NULL, folded TEXT NOT NULL, name TEXT NOT NULL, own BOOLEAN NOT NULL, image_id INTEGER,
    PRIMARY KEY (digest, folded)
) WITHOUT ROWID;
CREATE INDEX ix_tags_folded ON tags (folded, image_id);

ALTER TABLE embeddings RENAME TO old_embeddings;
CREATE TABLE embeddings (
    image_id INTEGER NOT NULL,
    space TEXT NOT NULL,
    float16 BLOB NOT NULL,
    PRIMARY KEY (image_id, space),
    FOREIGN KEY(image_id) REFERENCES images (id) ON DELETE CASCADE
)
"""
STEP = 10_000


def upgrade() -> None:
    run = op.get_bind().exec_driver_sql
    for statement in STATEMENTS.split(";"):
        run(statement)
    for basis_id, *blobs in run("SELECT id, variances, mean, axes, codebook FROM bases").all():
        run("UPDATE bases SET checksum = ? WHERE id = ?", (zlib.crc32(b"".join(blobs)), basis_id))
    last = run("SELECT max(image_id) FROM old_embeddings").scalar() or 0
    for after in range(0, last, STEP):  # moved a few at a time, so that freed pages are used again
        context.config.attributes["report"]("Upgrading the library", after, last)
        moved = f"FROM old_embeddings WHERE image_id <= {after + STEP}"
        run(f"INSERT INTO embeddings SELECT image_id, 'neural', float16 {moved}")
        run(f"DELETE {moved}")
    run("DROP TABLE old_embeddings")
