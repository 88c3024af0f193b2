-- For finding parts by a piece of their IDs; part_search.py repeats these expressions. The hour
-- leads each index, so that the newest of a million matches are found as quickly as a single one.
CREATE INDEX inspections_by_beginning
ON inspections (started_us / 3600000000, part_id COLLATE NOCASE);

-- The digits that end the ID, without leading zeros.
CREATE INDEX inspections_by_serial ON inspections (
    started_us / 3600000000,
    ltrim(substr(part_id, length(rtrim(part_id, '0123456789')) + 1), '0')
);

-- The letters and digits that end the ID, unless they are only digits.
CREATE INDEX inspections_by_last_word ON inspections (
    started_us / 3600000000,
    substr(lower(part_id), length(rtrim(lower(part_id), '0123456789abcdefghijklmnopqrstuvwxyz')) + 1)
) WHERE rtrim(part_id, '0123456789') GLOB '*[A-Za-z]';
