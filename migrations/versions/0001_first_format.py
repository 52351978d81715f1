"""The first format."""

from alembic import op

revision = "0001"
down_revision = None

STATEMENTS = """
CREATE TABLE bases (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    recipe TEXT NOT NULL,
    active BOOLEAN NOT NULL,
    pictures INTEGER NOT NULL,
    planned INTEGER NOT NULL,
    samples INTEGER NOT NULL,
    total_variance FLOAT NOT NULL,
    variances BLOB NOT NULL,
    mean BLOB NOT NULL,
    axes BLOB NOT NULL,
    codebook BLOB NOT NULL
);
CREATE TABLE different (
    low BLOB NOT NULL,
    high BLOB NOT NULL,
    PRIMARY KEY (low, high)
);
CREATE TABLE folders (
    id INTEGER NOT NULL,
    path BLOB NOT NULL,
    joint TEXT,
    PRIMARY KEY (id),
    UNIQUE (path)
);
CREATE TABLE forgotten (
    path BLOB NOT NULL,
    PRIMARY KEY (path)
);
CREATE TABLE images (
    id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
    digest BLOB NOT NULL,
    width INTEGER NOT NULL,
    height INTEGER NOT NULL,
    UNIQUE (digest)
);
CREATE TABLE offline (
    path BLOB NOT NULL,
    reason TEXT NOT NULL,
    PRIMARY KEY (path)
);
CREATE TABLE roots (
    path BLOB NOT NULL,
    PRIMARY KEY (path)
);
CREATE TABLE state (
    version INTEGER NOT NULL,
    layout INTEGER NOT NULL,
    features TEXT NOT NULL,
    exclude JSON NOT NULL,
    model TEXT,
    revision TEXT
);
CREATE TABLE tombstones (
    image_id INTEGER NOT NULL,
    PRIMARY KEY (image_id)
);
CREATE TABLE embeddings (
    image_id INTEGER NOT NULL,
    float16 BLOB NOT NULL,
    PRIMARY KEY (image_id),
    FOREIGN KEY(image_id) REFERENCES images (id) ON DELETE CASCADE
);
CREATE TABLE files (
    folder_id INTEGER NOT NULL,
    name BLOB NOT NULL,
    size INTEGER NOT NULL,
    mtime_ns INTEGER NOT NULL,
    ctime_ns INTEGER NOT NULL,
    inode INTEGER NOT NULL,
    image_id INTEGER,
    reason TEXT,
    PRIMARY KEY (folder_id, name),
    FOREIGN KEY(folder_id) REFERENCES folders (id),
    FOREIGN KEY(image_id) REFERENCES images (id)
) WITHOUT ROWID;
CREATE INDEX ix_files_image_id ON files (image_id);
CREATE INDEX ix_files_inode ON files (inode);
CREATE TABLE loose (
    image_id INTEGER NOT NULL,
    PRIMARY KEY (image_id),
    FOREIGN KEY(image_id) REFERENCES images (id) ON DELETE CASCADE
);
CREATE TABLE previews (
    image_id INTEGER NOT NULL,
    jpeg BLOB NOT NULL,
    PRIMARY KEY (image_id),
    FOREIGN KEY(image_id) REFERENCES images (id) ON DELETE CASCADE
);
CREATE TABLE projections (
    basis_id INTEGER NOT NULL,
    image_id INTEGER NOT NULL,
    codes BLOB NOT NULL,
    PRIMARY KEY (basis_id, image_id),
    FOREIGN KEY(basis_id) REFERENCES bases (id) ON DELETE CASCADE
) WITHOUT ROWID;
CREATE TABLE segments (
    name TEXT NOT NULL,
    basis_id INTEGER NOT NULL,
    "after" INTEGER NOT NULL,
    upto INTEGER NOT NULL,
    pictures INTEGER NOT NULL,
    checksum INTEGER NOT NULL,
    stamp TEXT NOT NULL,
    PRIMARY KEY (name),
    FOREIGN KEY(basis_id) REFERENCES bases (id) ON DELETE CASCADE
);
INSERT INTO state (version, layout, features, exclude) VALUES (1, 1, 'visual', '[]')
"""


def upgrade() -> None:
    for statement in STATEMENTS.split(";"):
        op.execute(statement)
