-- The judging rules that an inspection began under.
ALTER TABLE starts ADD COLUMN rules_version INTEGER NOT NULL DEFAULT 1;

-- Each version of a face's labels: its files in Base64, by name. None once it is unlabelled again.
CREATE TABLE labels (
    id INTEGER PRIMARY KEY,
    inspection_id INTEGER NOT NULL REFERENCES inspections,
    face TEXT NOT NULL,
    files_json TEXT NOT NULL
) STRICT;
CREATE INDEX labels_by_face ON labels (inspection_id, face);

-- One link for each row that is final, in the order of writing. `about` is the part ID of an
-- outcome or a review, and the action of an audit entry: a second list of them, beside the indexes.
-- AUTOINCREMENT has SQLite remember the last ID, so that links cut off the end leave a gap.
CREATE TABLE chain (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    subject TEXT NOT NULL,
    row_id INTEGER NOT NULL,
    about TEXT,
    row_sha256 BLOB NOT NULL,
    sha256 BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX chain_by_row ON chain (subject, row_id);
CREATE INDEX chain_by_about ON chain (subject, about) WHERE about IS NOT NULL;
CREATE INDEX defects_by_inspection ON defects (inspection_id, position);

CREATE TRIGGER labels_are_final BEFORE UPDATE ON labels
BEGIN SELECT RAISE(ABORT, 'labels are append-only'); END;
CREATE TRIGGER labels_stay BEFORE DELETE ON labels
BEGIN SELECT RAISE(ABORT, 'labels are append-only'); END;
CREATE TRIGGER chain_is_final BEFORE UPDATE ON chain
BEGIN SELECT RAISE(ABORT, 'the chain is append-only'); END;
CREATE TRIGGER chain_stays BEFORE DELETE ON chain
BEGIN SELECT RAISE(ABORT, 'the chain is append-only'); END;
