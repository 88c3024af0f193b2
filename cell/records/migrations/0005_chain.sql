-- The judging rules that an inspection began under.
ALTER TABLE starts ADD COLUMN rules_version INTEGER NOT NULL DEFAULT 1;
