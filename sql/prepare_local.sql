--
-- prepare_partition() of local tables
--
SET client_min_messages = warning;
CREATE TABLE o (id int PRIMARY KEY, ref text UNIQUE, day int NOT NULL, total int) PARTITION BY RANGE (day);
CREATE TABLE o_old PARTITION OF o FOR VALUES FROM (0) TO (20);
CREATE TABLE o_rest PARTITION OF o FOR VALUES FROM (20) TO (30);
INSERT INTO o SELECT i, 'r' || i, i % 20 FROM generate_series(1, 2400) i;
RESET client_min_messages;
CREATE VIEW prepared AS
SELECT partition_name, index_name, state, shares_keys_with FROM global_index.preparations ORDER BY 1, 2;

-- One is filled before, and has its columns in another order; one afterwards
CREATE TABLE o_a (gone int, total int, day int NOT NULL, ref text, id int NOT NULL);
ALTER TABLE o_a DROP gone;
INSERT INTO o_a SELECT total, day, ref, id FROM o WHERE day < 10;
CREATE TABLE o_b (LIKE o);
CALL global_index.prepare_partition('o', 'o_a');
CALL global_index.prepare_partition('o', 'o_b');
INSERT INTO o_b VALUES (0, 'truncated', 10);
TRUNCATE o_b;
ALTER TABLE o_b DISABLE TRIGGER ALL;
INSERT INTO o_b SELECT * FROM o WHERE day >= 10;
COPY o_b (id, ref, day) FROM stdin;
5000	copied	10
\.
TABLE prepared;
SELECT count(*) FROM o WHERE ref IN ('r1', 'r11', 'copied');
INSERT INTO o VALUES (5001, 'copied', 20);
INSERT INTO o VALUES (5002, 'r1', 20);

-- The swap builds nothing, not even a B-tree
SET global_index.test_points = 'build_scan:error';
SELECT array_agg(indexrelid ORDER BY indexrelid) AS btrees FROM pg_index
WHERE indrelid IN ('o_a'::regclass, 'o_b'::regclass) \gset
\set swap 'ALTER TABLE o DETACH PARTITION o_old\\; ALTER TABLE o ATTACH PARTITION o_a FOR VALUES FROM (0) TO (10)\\; ALTER TABLE o ATTACH PARTITION o_b FOR VALUES FROM (10) TO (20)'
:swap;
DELETE FROM o WHERE id = 5001;
BEGIN;
UPDATE o_a SET ref = 'r2' WHERE id = 1;
:swap;
ROLLBACK;
BEGIN;
UPDATE o_a SET ref = 'last' WHERE id = 1;
:swap;
SELECT tableoid::regclass, id FROM o WHERE ref IN ('r1', 'last', 'copied', 'truncated') ORDER BY id;
COMMIT;
RESET global_index.test_points;
SELECT array_agg(indexrelid ORDER BY indexrelid) = :'btrees' AS same_btrees, count(*) FILTER (WHERE indisprimary)
FROM pg_index WHERE indrelid IN ('o_a'::regclass, 'o_b'::regclass);
INSERT INTO o VALUES (5003, 'last', 20);
SELECT faults();

-- A referenced partition can be replaced, if all its keys are back at the commit
CREATE TABLE lines (id int REFERENCES o);
INSERT INTO lines VALUES (1), (2);
CREATE TABLE o_c (LIKE o);
INSERT INTO o_c SELECT id, ref, day FROM o_a WHERE id <> 2;
\set swap 'ALTER TABLE o DETACH PARTITION o_a\\; ALTER TABLE o ATTACH PARTITION o_c FOR VALUES FROM (0) TO (10)'
:swap;
CALL global_index.prepare_partition('o', 'o_c');
ALTER TABLE o DETACH PARTITION o_a;
:swap;
INSERT INTO o_c VALUES (2, 'r2', 2);
:swap;
DELETE FROM o WHERE id = 2;
DROP TABLE lines, o_a;

-- A command that a preparation cannot survive ends it
CREATE TABLE p (LIKE o);
CREATE TABLE elsewhere (LIKE o) PARTITION BY LIST (day);
CALL global_index.prepare_partition('o', 'p');
BEGIN; ALTER TABLE o ADD more int; ROLLBACK;
BEGIN; ALTER TABLE o ALTER ref TYPE varchar; ROLLBACK;
BEGIN; ALTER TABLE o RENAME total TO sum; ROLLBACK;
BEGIN; ALTER TABLE o DROP CONSTRAINT o_pkey, DROP CONSTRAINT o_ref_key; ROLLBACK;
BEGIN; ALTER TABLE p DROP ref; INSERT INTO p VALUES (1, 1); ROLLBACK;
BEGIN; ALTER TABLE p ALTER id TYPE int USING id + 1; ROLLBACK;
BEGIN; ALTER TABLE p DROP ref, ADD ref text; ROLLBACK;
BEGIN; ALTER TABLE p ADD code text; ALTER TABLE o RENAME ref TO code; ROLLBACK;
BEGIN; ALTER TABLE p SET UNLOGGED; ROLLBACK;
BEGIN; ALTER TABLE elsewhere ATTACH PARTITION p DEFAULT; ROLLBACK;

-- Others do not
ALTER TABLE p ADD CHECK (day = 30), ADD more int, ALTER total SET DEFAULT 0;
BEGIN; ALTER TABLE p RENAME more TO less; ALTER TABLE p DROP less; ROLLBACK;
ALTER TABLE p RENAME TO q;
ALTER TABLE o DROP CONSTRAINT o_ref_key;
TABLE prepared;

-- Who may do what
CREATE ROLE regress_gi_preparer;
GRANT SELECT ON o, prepared TO regress_gi_preparer;
CREATE TABLE theirs (LIKE o);
ALTER TABLE theirs OWNER TO regress_gi_preparer;
SET ROLE regress_gi_preparer;
CALL global_index.prepare_partition('o', 'theirs');
CALL global_index.abandon_preparation('q');
TABLE prepared;
RESET ROLE;
ALTER TABLE o OWNER TO regress_gi_preparer;
SET ROLE regress_gi_preparer;
CALL global_index.prepare_partition('o', 'o_old');
TABLE prepared;
CALL global_index.abandon_preparation('q');
RESET ROLE;
SELECT (SELECT count(*) FROM pg_trigger WHERE tgrelid = 'q'::regclass) AS triggers,
	   (SELECT count(*) FROM pg_index WHERE indrelid = 'q'::regclass) AS btrees;

-- Requests that make no sense
CALL global_index.abandon_preparation('q');
CALL global_index.prepare_partition('o', NULL);
CALL global_index.prepare_partition('o', 0);
CALL global_index.prepare_partition('o', 'o_b');
CALL global_index.prepare_partition('o', 'elsewhere');
CALL global_index.prepare_partition('elsewhere', 'q');
CALL global_index.prepare_partition('q', 'q');
BEGIN; CALL global_index.prepare_partition('o', 'q'); ROLLBACK;
\set SHOW_CONTEXT never
DO $$ BEGIN CALL global_index.prepare_partition('o', 'q'); END $$;

CALL global_index.prepare_partition('o', 'q');
DROP TABLE o;
INSERT INTO q VALUES (1, 'free', 30);
SELECT count(*) FROM pg_trigger WHERE tgrelid = 'q'::regclass;
DROP VIEW prepared;
DROP TABLE q, o_old, theirs, elsewhere;
DROP ROLE regress_gi_preparer;
