--
-- Which transactions commit in two phases
--
SET client_min_messages = warning;
CALL make_t('mixed');
CREATE UNIQUE INDEX g ON t USING global (k);
CALL wait_ready();
SELECT on_shard('shard3', 'CREATE TABLE x.audit (n int)');
CREATE FOREIGN TABLE audit (n int) SERVER shard3 OPTIONS (schema_name 'x');

-- Those that do are stopped here
SET global_index.test_points = 'before_prepare:error';

-- An upsert moves a local row to a shard, or updates it beside an insertion
INSERT INTO t VALUES (2, 1, 'ant') ON CONFLICT (k) DO UPDATE SET s = excluded.s;
INSERT INTO t VALUES (2, 1, 'ant'), (2, 4, 'dog') ON CONFLICT (k) DO UPDATE SET note = 'x';

-- A write counts even if it changes no entry
BEGIN;
UPDATE t SET note = 'x' WHERE s = 1;
INSERT INTO audit VALUES (1);
COMMIT;

-- or writes no WAL
CREATE UNLOGGED TABLE scratch (n int);
BEGIN;
UPDATE t SET note = 'x' WHERE s = 2;
INSERT INTO scratch VALUES (1);
COMMIT;
BEGIN;
UPDATE t SET note = 'x' WHERE s = 2;
COPY scratch FROM STDIN;
1
\.
COMMIT;
DROP TABLE scratch;

RESET global_index.test_points;
SELECT s, id, k, note FROM t ORDER BY k;
TABLE audit;

-- A server that is altered or dropped could not be told to finish
DO $$
BEGIN
	EXECUTE format('CREATE SERVER old FOREIGN DATA WRAPPER postgres_fdw OPTIONS (%s)',
		(SELECT string_agg(format('%I %L', option_name, option_value), ', ')
		 FROM pg_foreign_server, pg_options_to_table(srvoptions) WHERE srvname = 'shard3'));
END $$;
CREATE USER MAPPING FOR CURRENT_USER SERVER old;
CREATE FOREIGN TABLE old_audit (n int) SERVER old OPTIONS (schema_name 'x', table_name 'audit');
-- Its table may be dropped, though
BEGIN;
SET LOCAL global_index.test_points = 'before_prepare:error';
UPDATE t SET note = 'x' WHERE s = 1;
INSERT INTO old_audit VALUES (2);
DROP FOREIGN TABLE old_audit;
COMMIT;

BEGIN;
SET LOCAL global_index.atomic_commit = required;
UPDATE t SET note = 'x' WHERE s = 1;
INSERT INTO old_audit VALUES (2);
ALTER SERVER old OPTIONS (SET dbname 'regress_shard_shard1');
COMMIT;

CREATE PROCEDURE retire() LANGUAGE sql AS $$
	INSERT INTO old_audit VALUES (2);
	UPDATE t SET note = 'y' WHERE s = 2;
	DROP SERVER old CASCADE;
$$;
SET global_index.atomic_commit = required;
CALL retire();
RESET global_index.atomic_commit;
CALL retire();
SELECT note, (TABLE audit) FROM t WHERE k = 'bee';
SELECT count(*) FROM pg_prepared_xacts;

DROP PROCEDURE retire;
DROP FOREIGN TABLE audit;
