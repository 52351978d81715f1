"""Sources and items replace keys, bases record when and why they were fitted, and user tags record their files.

Rows that release 0.1.0 read incompletely are marked for the next index run.
"""

from alembic import context, op

revision = "0003"
down_revision = "0002"

SCHEMA_STATEMENTS = """
ALTER TABLE bases ADD COLUMN last_image_id INTEGER;
ALTER TABLE bases ADD COLUMN erasure_count INTEGER DEFAULT 0 NOT NULL;
ALTER TABLE bases ADD COLUMN fitted_at FLOAT DEFAULT 0 NOT NULL;

CREATE TABLE tag_origins (
    digest BLOB NOT NULL, path BLOB NOT NULL, pixel_digest BLOB,
    PRIMARY KEY (digest, path)
) WITHOUT ROWID;

CREATE TABLE sources (
    id INTEGER NOT NULL PRIMARY KEY, uri BLOB NOT NULL, version TEXT, problem TEXT, is_offline BOOLEAN NOT NULL,
    UNIQUE (uri)
);
CREATE TABLE items (
    source_id INTEGER NOT NULL, name TEXT NOT NULL, size INTEGER NOT NULL, version TEXT, "offset" INTEGER,
    "key" TEXT, image_id INTEGER, skip_reason TEXT,
    PRIMARY KEY (source_id, name),
    FOREIGN KEY(image_id) REFERENCES images (id) ON DELETE CASCADE
) WITHOUT ROWID;
INSERT INTO items SELECT 0, "key", 0, NULL, NULL, "key", image_id, NULL FROM keyed;
CREATE INDEX ix_items_image_id ON items (image_id);
DROP TABLE keyed;

CREATE TABLE stale_images (
    image_id INTEGER NOT NULL PRIMARY KEY, needs_decoding BOOLEAN NOT NULL,
    FOREIGN KEY(image_id) REFERENCES images (id) ON DELETE CASCADE
)
"""
# Release 0.1.0 stored no metadata, skipped RAW and JPEG XL files, and composited white art on white. A nearly blank
# preview compresses to under 2,000 bytes, and a JPEG file has no transparency.
MARKING_STATEMENTS = """
INSERT INTO stale_images SELECT id, 0 FROM images WHERE id NOT IN (SELECT image_id FROM notes);
INSERT OR IGNORE INTO notes (image_id) SELECT image_id FROM stale_images;
INSERT OR REPLACE INTO stale_images SELECT image_id, 1 FROM files JOIN previews USING (image_id)
    WHERE CAST(name AS TEXT) NOT LIKE '%.jpg' AND CAST(name AS TEXT) NOT LIKE '%.jpeg' AND length(jpeg) < 2000;
UPDATE files SET size = -1 WHERE image_id IS NULL
    AND (reason LIKE 'camera RAW files are not supported%' OR reason LIKE 'JPEG XL files are not supported%')
"""


def upgrade() -> None:
    """Change the schema and, unless this is a read-only overlay, mark the rows to read again."""
    statements = SCHEMA_STATEMENTS.split(";")
    if not context.config.attributes["is_overlay"]:
        statements += MARKING_STATEMENTS.split(";")
    for statement in statements:
        op.get_bind().exec_driver_sql(statement)
