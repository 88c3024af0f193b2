-- A part every :cycle_us. One in 5 has a defect, and one in 50 is a retest of the part before.
-- Rows go through the store's own triggers and indexes. No file stands behind them.
INSERT INTO documents VALUES ('recipe', '{}');
INSERT INTO setups VALUES (1, 'panel', 'recipe', NULL, 'bundle');

WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < :inspections)
INSERT INTO inspections SELECT id, :start_us + id * :cycle_us,
    CASE WHEN id % 201 = 0 THEN 'ERROR' WHEN id % 50 = 0 THEN 'REVIEW'
        WHEN id % 5 = 4 THEN 'NOK' ELSE 'OK' END,
    iif(id / 50 % 97 = 1, 'door', 'panel'), 'simulated', 1 + (id % 50 = 0),
    printf('8370_2027_03_04_06_07_08_%09d', id - (id % 50 = 0))
FROM n;

INSERT INTO starts SELECT id, printf('%036d', id), 0,
    printf('inspections/2027-03-04/%08d-00000000', id), NULL, 1,
    '{"camera": {"model": "pinhole", "serial": "1", "provenance": "simulated"}}', '["mes"]', 1
FROM inspections;

INSERT INTO captures SELECT inspections.id, value, 'front', 'v' || value, '000-v.json', 'hash'
FROM inspections CROSS JOIN json_each('[0, 1, 2, 3, 4, 5, 6, 7]');

INSERT INTO defects SELECT
    CASE id % 3 WHEN 0 THEN 'scratch' WHEN 1 THEN 'dent' ELSE 'lack_of_paint' END,
    id, 0, started_us, verdict, recipe, 'front', id % 293 - 146, id % 211 - 105
FROM inspections WHERE verdict = 'NOK';

INSERT INTO outcomes SELECT id, started_us + :cycle_us, 12 + id % 7 / 10.0, verdict, NULL, 0,
    iif(verdict = 'ERROR', 'code_' || (id % 8), NULL), id % 11 - 12, 'A synthetic inspection',
    json_object(
        'defects', json((
            SELECT json_group_array(json_object(
                'face', face, 'kind', kind, 'confidence', 0.95, 'x', x, 'y', y, 'size', 7,
                'unit', 'mm', 'depth_um', NULL, 'zone', NULL, 'model', 'mv_unet',
                'verdict', 'NOK', 'reason', 'Beyond its limit'))
            FROM defects WHERE kind IN ('scratch', 'dent', 'lack_of_paint')
                AND inspection_id = inspections.id)),
        'tolerated', json_array(), 'uncovered_mm2', json_object('front', 0)),
    json_object('front', json_object('file', 'front.jpg', 'sha256', printf('%064d', id)))
FROM inspections;

INSERT INTO reviews SELECT NULL, id, started_us, 'quality', 'accept', 'Synthetic'
FROM inspections WHERE verdict = 'REVIEW' AND id % 500 != 50;

INSERT INTO audit SELECT NULL, started_us, 'daemon', 'fault',
    json_object('code', 'code_' || (id % 8), 'recipe', recipe)
FROM inspections WHERE verdict = 'ERROR';

-- The last day's messages are still owed.
INSERT INTO outbox (message_id, destination, topic, inspection_id, created_us, state, payload_json)
SELECT id, 'mes', 'result', id, started_us,
    iif(id > :inspections - 86400000000 / :cycle_us, 'pending', 'delivered'), '{}'
FROM inspections
