-- The paint figures that are charted, of each judged part and of each of its zones. The part's own
-- have the zone ''. No earlier outcome holds any.
CREATE VIEW paint_entries AS
SELECT i.id, started_us, recipe, area.key AS zone,
    figure.key AS figure, figure.value AS value
FROM inspections i CROSS JOIN outcomes ON inspection_id = i.id,
    json_each(json_patch(
        findings_json -> '$.paint.zones', json_object('', findings_json -> '$.paint.part'))) area,
    json_each(area.value) figure
WHERE verdict != 'ERROR' AND (figure.key GLOB '*_mrad' OR figure.key GLOB 'gloss_*'
    OR figure.key = 'colour_difference');

-- Their sums by quarter of an hour, as in tallies.
CREATE TABLE paint_tallies (
    recipe TEXT NOT NULL,
    zone TEXT NOT NULL,
    figure TEXT NOT NULL,
    quarter_us INTEGER NOT NULL,
    parts INTEGER NOT NULL,
    total REAL NOT NULL,
    least REAL NOT NULL,
    most REAL NOT NULL,
    PRIMARY KEY (recipe, zone, figure, quarter_us)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER paint_is_counted AFTER INSERT ON outcomes BEGIN
    INSERT INTO paint_tallies
    SELECT recipe, zone, figure, started_us - (started_us % 900000000 + 900000000) % 900000000,
        1, value, value, value
    FROM paint_entries WHERE id = NEW.inspection_id
    ON CONFLICT DO UPDATE SET
        parts = parts + 1,
        total = total + excluded.total,
        least = min(least, excluded.least),
        most = max(most, excluded.most);
END;
