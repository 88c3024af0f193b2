-- Times are microseconds since 1970 in UTC. The wall clock may step back, so order is by id.

CREATE TABLE documents (
    sha256 TEXT PRIMARY KEY,
    json TEXT NOT NULL
) STRICT;

-- What a part was inspected with.
CREATE TABLE setups (
    id INTEGER PRIMARY KEY,
    recipe TEXT NOT NULL,
    recipe_sha256 TEXT NOT NULL REFERENCES documents,
    calibration_sha256 TEXT REFERENCES documents,
    bundle_sha256 TEXT NOT NULL
) STRICT;

-- Only what searches and totals read, so that even a scan is quick. The verdict is NULL until
-- the outcome commits. Attempts on one part count from 1.
CREATE TABLE inspections (
    id INTEGER PRIMARY KEY,
    started_us INTEGER NOT NULL,
    verdict TEXT CHECK (verdict IN ('OK', 'REVIEW', 'NOK', 'ERROR')),
    recipe TEXT NOT NULL,
    provenance TEXT NOT NULL,
    attempt INTEGER NOT NULL,
    part_id TEXT NOT NULL
) STRICT;
CREATE UNIQUE INDEX inspections_by_part ON inspections (part_id, attempt);
CREATE INDEX inspections_by_time ON inspections (started_us, verdict, attempt);
CREATE INDEX inspections_by_verdict ON inspections (verdict);
CREATE INDEX inspections_by_recipe ON inspections (recipe);
CREATE INDEX inspections_by_recipe_and_verdict ON inspections (recipe, verdict);

-- Each unbroken run of IDs that began within one hour. It turns a span of time into spans of IDs,
-- the order of the other indexes, whatever the clock did.
CREATE TABLE hours (
    first_id INTEGER PRIMARY KEY,
    last_id INTEGER NOT NULL,
    hour INTEGER NOT NULL
) STRICT;
CREATE TRIGGER inspections_fill_hours AFTER INSERT ON inspections BEGIN
    UPDATE hours SET last_id = NEW.id
    WHERE first_id = (SELECT max(first_id) FROM hours) AND hour = NEW.started_us / 3600000000;
    INSERT INTO hours SELECT NEW.id, NEW.id, NEW.started_us / 3600000000 WHERE changes() = 0;
END;

-- The rest of what is known before anything moves. Destinations are fixed here so that a part
-- cut short by a crash is reported where it would have been, whatever the next settings say.
CREATE TABLE starts (
    inspection_id INTEGER PRIMARY KEY REFERENCES inspections,
    uid TEXT NOT NULL,
    utc_offset_s INTEGER NOT NULL,
    folder TEXT NOT NULL,
    source TEXT,
    setup_id INTEGER NOT NULL REFERENCES setups,
    devices_json TEXT NOT NULL,
    destinations_json TEXT NOT NULL
) STRICT;

-- The hash is of the capture's JSON file, which holds its poses and the hash of each frame.
CREATE TABLE captures (
    inspection_id INTEGER NOT NULL REFERENCES inspections,
    position INTEGER NOT NULL,
    side TEXT NOT NULL,
    view TEXT,
    file TEXT NOT NULL,
    sha256 TEXT NOT NULL,
    PRIMARY KEY (inspection_id, position)
) STRICT, WITHOUT ROWID;

-- judged is the verdict before the retest rule; held_by is the attempt that forbids an OK.
CREATE TABLE outcomes (
    inspection_id INTEGER PRIMARY KEY REFERENCES inspections,
    finished_us INTEGER NOT NULL,
    cycle_s REAL,
    judged TEXT NOT NULL,
    held_by INTEGER REFERENCES inspections,
    interrupted INTEGER NOT NULL,
    error_code TEXT,
    score REAL,
    reason TEXT NOT NULL,
    findings_json TEXT NOT NULL,
    pictures_json TEXT NOT NULL
) STRICT;

-- The outcomes' defects again, with what searches by kind and maps of defects need, so that
-- they join nothing.
CREATE TABLE defects (
    kind TEXT NOT NULL,
    inspection_id INTEGER NOT NULL REFERENCES inspections,
    position INTEGER NOT NULL,
    started_us INTEGER NOT NULL,
    verdict TEXT NOT NULL,
    recipe TEXT NOT NULL,
    face TEXT NOT NULL,
    x REAL NOT NULL,
    y REAL NOT NULL,
    PRIMARY KEY (kind, inspection_id, position)
) STRICT, WITHOUT ROWID;

-- A person's decision stands beside the machine's verdict. An inspection's latest one counts.
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY,
    inspection_id INTEGER NOT NULL REFERENCES outcomes,
    reviewed_us INTEGER NOT NULL,
    reviewer TEXT NOT NULL,
    decision TEXT NOT NULL CHECK (decision IN ('accept', 'reject')),
    reason TEXT NOT NULL
) STRICT;
CREATE INDEX reviews_by_inspection ON reviews (inspection_id);

-- Commit the row first, then delete the frames.
CREATE TABLE frame_removals (
    inspection_id INTEGER PRIMARY KEY REFERENCES outcomes,
    removed_us INTEGER NOT NULL,
    reason TEXT NOT NULL,
    archived_to TEXT
) STRICT;

CREATE TABLE audit (
    id INTEGER PRIMARY KEY,
    happened_us INTEGER NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    details_json TEXT NOT NULL
) STRICT;
CREATE INDEX audit_by_action ON audit (action);

-- One row per message and destination. The payload is fixed when the message is written.
CREATE TABLE outbox (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT,
    message_id TEXT NOT NULL,
    destination TEXT NOT NULL,
    topic TEXT NOT NULL,
    inspection_id INTEGER REFERENCES inspections,
    created_us INTEGER NOT NULL,
    state TEXT NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'rejected')),
    attempts INTEGER NOT NULL DEFAULT 0,
    attempted_us INTEGER,
    problem TEXT,
    payload_json TEXT NOT NULL
) STRICT;
CREATE INDEX outbox_undelivered ON outbox (destination, state) WHERE state != 'delivered';
CREATE INDEX outbox_by_inspection ON outbox (inspection_id);

CREATE TRIGGER verdict_is_set_once BEFORE UPDATE ON inspections WHEN OLD.verdict IS NOT NULL
BEGIN SELECT RAISE(ABORT, 'a stored verdict is final'); END;
CREATE TRIGGER inspections_stay BEFORE DELETE ON inspections
BEGIN SELECT RAISE(ABORT, 'a stored verdict is final'); END;
CREATE TRIGGER outcomes_are_final BEFORE UPDATE ON outcomes
BEGIN SELECT RAISE(ABORT, 'a stored verdict is final'); END;
CREATE TRIGGER outcomes_stay BEFORE DELETE ON outcomes
BEGIN SELECT RAISE(ABORT, 'a stored verdict is final'); END;
CREATE TRIGGER reviews_are_final BEFORE UPDATE ON reviews
BEGIN SELECT RAISE(ABORT, 'reviews are append-only'); END;
CREATE TRIGGER reviews_stay BEFORE DELETE ON reviews
BEGIN SELECT RAISE(ABORT, 'reviews are append-only'); END;
CREATE TRIGGER audit_is_final BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER audit_stays BEFORE DELETE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit trail is append-only'); END;
CREATE TRIGGER undelivered_messages_stay BEFORE DELETE ON outbox WHEN OLD.state != 'delivered'
BEGIN SELECT RAISE(ABORT, 'an undelivered message is kept'); END;
