-- Small tables that spare queues, trends and retention a scan of every inspection. Triggers fill
-- them in the transaction that stores the fact.

CREATE TABLE review_queue (inspection_id INTEGER PRIMARY KEY REFERENCES outcomes) STRICT;

-- Inspections whose frames may be on this disk. One that is also in frame_removals is being
-- deleted. A pass that a reviewer rejected counts as passed no longer.
CREATE TABLE kept_frames (
    inspection_id INTEGER PRIMARY KEY REFERENCES outcomes,
    passed INTEGER NOT NULL,
    started_us INTEGER NOT NULL
) STRICT;
CREATE INDEX kept_frames_by_age ON kept_frames (passed, started_us);

-- What each inspection adds to the totals. A part's first pass is its first attempt that was
-- judged: an ERROR says nothing about the part.
CREATE VIEW tally_entries AS
SELECT id, started_us, recipe,
    verdict = 'OK' AS ok, verdict = 'REVIEW' AS review, verdict = 'NOK' AS nok,
    verdict = 'ERROR' AS error,
    first AND verdict != 'ERROR' AS first_passes, first AND verdict = 'OK' AS first_pass_ok,
    provenance != 'real' AS simulated,
    iif(verdict != 'ERROR', cycle_s, 0) AS cycle_sum_s,
    iif(verdict != 'ERROR', cycle_s, NULL) AS cycle_max_s,
    iif(verdict = 'OK', score, 0) AS ok_score_sum,
    iif(verdict = 'OK', score, NULL) AS ok_score_max
FROM (
    SELECT *, attempt = 1 OR NOT EXISTS (
        SELECT 1 FROM inspections earlier INDEXED BY inspections_by_part
        WHERE part_id = i.part_id AND attempt < i.attempt AND verdict != 'ERROR'
    ) AS first
    FROM inspections i CROSS JOIN outcomes ON inspection_id = id
);

-- Their sums by quarter of an hour, on which every time zone and most shifts begin.
CREATE TABLE tallies (
    quarter_us INTEGER NOT NULL,
    recipe TEXT NOT NULL,
    ok INTEGER NOT NULL,
    review INTEGER NOT NULL,
    nok INTEGER NOT NULL,
    error INTEGER NOT NULL,
    first_passes INTEGER NOT NULL,
    first_pass_ok INTEGER NOT NULL,
    simulated INTEGER NOT NULL,
    cycle_sum_s REAL NOT NULL,
    cycle_max_s REAL,
    ok_score_sum REAL NOT NULL,
    ok_score_max REAL,
    PRIMARY KEY (quarter_us, recipe)
) STRICT, WITHOUT ROWID;

-- One row for each kind of defect on a part, each ERROR, and each fault that the cell latched.
-- source_id is the inspection's ID, or for a fault the audit entry's.
CREATE TABLE losses (
    category TEXT NOT NULL CHECK (category IN ('defect', 'error', 'fault')),
    name TEXT NOT NULL,
    happened_us INTEGER NOT NULL,
    source_id INTEGER NOT NULL,
    recipe TEXT,
    PRIMARY KEY (category, name, happened_us, source_id)
) STRICT, WITHOUT ROWID;

-- Inserting an ID here counts that inspection, for new outcomes and for those stored already.
CREATE VIEW counting AS SELECT NULL AS id;
CREATE TRIGGER count_inspection INSTEAD OF INSERT ON counting BEGIN
    INSERT INTO review_queue SELECT id FROM inspections WHERE id = NEW.id AND verdict = 'REVIEW';
    INSERT INTO kept_frames SELECT id, verdict = 'OK', started_us FROM inspections
    WHERE id = NEW.id;
    INSERT INTO tallies
    SELECT started_us - (started_us % 900000000 + 900000000) % 900000000, recipe, ok, review, nok,
        error, first_passes, first_pass_ok, simulated, cycle_sum_s, cycle_max_s, ok_score_sum,
        ok_score_max
    FROM tally_entries WHERE id = NEW.id
    ON CONFLICT DO UPDATE SET
        ok = ok + excluded.ok,
        review = review + excluded.review,
        nok = nok + excluded.nok,
        error = error + excluded.error,
        first_passes = first_passes + excluded.first_passes,
        first_pass_ok = first_pass_ok + excluded.first_pass_ok,
        simulated = simulated + excluded.simulated,
        cycle_sum_s = cycle_sum_s + excluded.cycle_sum_s,
        cycle_max_s = coalesce(
            max(cycle_max_s, excluded.cycle_max_s), cycle_max_s, excluded.cycle_max_s),
        ok_score_sum = ok_score_sum + excluded.ok_score_sum,
        ok_score_max = coalesce(
            max(ok_score_max, excluded.ok_score_max), ok_score_max, excluded.ok_score_max);
    INSERT INTO losses SELECT DISTINCT 'defect', value ->> 'kind', started_us, i.id, recipe
    FROM inspections i JOIN outcomes ON inspection_id = i.id, json_each(findings_json, '$.defects')
    WHERE i.id = NEW.id AND verdict != 'OK';
    INSERT INTO losses SELECT 'error', coalesce(error_code, 'uncovered'), started_us, id, recipe
    FROM inspections JOIN outcomes ON inspection_id = id WHERE id = NEW.id AND verdict = 'ERROR';
END;
INSERT INTO counting SELECT inspection_id FROM outcomes;
DELETE FROM review_queue WHERE inspection_id IN (SELECT inspection_id FROM reviews);

CREATE TRIGGER outcomes_are_counted AFTER INSERT ON outcomes BEGIN
    INSERT INTO counting VALUES (NEW.inspection_id);
END;
CREATE TRIGGER reviews_are_counted AFTER INSERT ON reviews BEGIN
    DELETE FROM review_queue WHERE inspection_id = NEW.inspection_id;
    UPDATE kept_frames SET passed = 0
    WHERE inspection_id = NEW.inspection_id AND NEW.decision = 'reject';
END;
CREATE TRIGGER faults_are_counted AFTER INSERT ON audit WHEN NEW.action = 'fault' BEGIN
    INSERT INTO losses VALUES (
        'fault', NEW.details_json ->> 'code', NEW.happened_us, NEW.id, NEW.details_json ->> 'recipe'
    );
END;

CREATE INDEX defects_by_face ON defects (recipe, face, started_us, x, y);
CREATE INDEX starts_by_setup ON starts (setup_id);

CREATE TRIGGER frame_removals_are_final BEFORE UPDATE ON frame_removals
BEGIN SELECT RAISE(ABORT, 'removals are append-only'); END;
CREATE TRIGGER frame_removals_stay BEFORE DELETE ON frame_removals
BEGIN SELECT RAISE(ABORT, 'removals are append-only'); END;
