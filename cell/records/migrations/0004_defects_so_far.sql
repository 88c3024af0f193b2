-- What was found on a part that has no outcome yet, so that a crash cannot clear it for a retest.
CREATE TABLE defects_so_far (
    inspection_id INTEGER PRIMARY KEY REFERENCES inspections,
    defects_json TEXT NOT NULL
) STRICT;
CREATE TRIGGER outcomes_replace_defects_so_far AFTER INSERT ON outcomes BEGIN
    DELETE FROM defects_so_far WHERE inspection_id = NEW.inspection_id;
END;
