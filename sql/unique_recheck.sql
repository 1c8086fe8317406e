--
-- A unique check that has to ask a partition reads only the rows that may have
-- its key, and finds the duplicate also where the shard would compute otherwise.
--
SET client_min_messages = warning;
SELECT dblink_exec(conninfo('shard1'), format('CREATE DATABASE regress_shard_%s TEMPLATE template0 %s', name, options)),
	   add_server(name, split_part(current_setting('unix_socket_directories'), ',', 1), current_setting('port'),
				  'regress_shard_' || name)
FROM (VALUES ('locale', 'ENCODING UTF8 LOCALE "C.UTF-8"'), ('latin', 'ENCODING LATIN1 LOCALE "C"')) v(name, options);

\set types 'CREATE EXTENSION citext; CREATE TYPE mood AS ENUM (''fine'', ''sad'');'
\set columns 's int, id int NOT NULL, k text, v varchar(20), n int, price numeric(6, 2), doc jsonb, c citext, m mood, gone date'
\set rows 'SELECT i, ''Key'' || i, ''Key'' || i, i / 10, i, jsonb_build_object(''a'', i), ''Key'' || i, ''fine''::mood, NULL::date FROM generate_series(1, 1000) i'
:types
CREATE TABLE t (:columns) PARTITION BY LIST (s);
CREATE TABLE t0 PARTITION OF t (PRIMARY KEY (id)) FOR VALUES IN (0);
CREATE TABLE t1 (dropped int, :columns, PRIMARY KEY (id));
ALTER TABLE t1 DROP dropped;
ALTER TABLE t ATTACH PARTITION t1 FOR VALUES IN (1);
\set make :types ' CREATE TABLE t (' :columns ', PRIMARY KEY (id)); INSERT INTO t SELECT 1, * FROM (' :rows ') r;'
SELECT count(on_shard(name, :'make' || $$UPDATE t SET k = U&'\00C9t\00E9' WHERE id = 9;
										 UPDATE t SET k = NULL WHERE id = 8; UPDATE t SET m = 'sad' WHERE id = 7$$))
FROM unnest('{shard1, locale, latin}'::text[]) name;

-- As a last key column, this counts the rows that reach the coordinator
CREATE SEQUENCE seen;
CREATE FUNCTION counted(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
AS $$BEGIN RETURN 0 * nextval('public.seen'); END$$;

-- Insert into t0 while the other partition, on a shard or else t1, has lost its
-- entries and is known not to be built.  All of it is rolled back.
CREATE FUNCTION recheck(shard text, key text, insertion text, options text DEFAULT '',
						OUT outcome text, OUT rows_read bigint) LANGUAGE plpgsql AS $$
DECLARE
	entries regclass;
BEGIN
	IF shard IS NOT NULL THEN
		DROP TABLE t1;
		EXECUTE format($f$CREATE FOREIGN TABLE t1 PARTITION OF t FOR VALUES IN (1) SERVER %I OPTIONS (table_name 't')$f$, shard);
	END IF;
	EXECUTE format('CREATE UNIQUE INDEX g ON t USING global (%s, counted(id)) %s', key, options);
	FOR entries IN SELECT entry_table FROM global_index.index_partitions LOOP
		EXECUTE format('DELETE FROM %s', entries);
	END LOOP;
	UPDATE global_index.member SET state = 'b' WHERE partition = 't1'::regclass;
	-- This has the catalog read again
	GRANT SELECT ON t TO PUBLIC;
	PERFORM setval('seen', 1);
	outcome := (outcome('INSERT INTO t0 ' || insertion)).result;
	rows_read := nextval('seen') - 2 - (SELECT count(*) FROM regexp_matches(insertion, '\(0,', 'g'));
	RAISE SQLSTATE 'P0004';
EXCEPTION WHEN assert_failure THEN
END $$;

CREATE FUNCTION folded(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN lower($1); END';
CREATE TABLE cases (key text, insertion text, options text DEFAULT '');
INSERT INTO cases (key, insertion) VALUES
	('k', $$(s, id, k) VALUES (0, 1, 'Key5')$$),
	('lower(k)', $$(s, id, k) VALUES (0, 1, 'KEY5')$$),
	('lower(k)', $$(s, id, k) VALUES (0, 1, 'it''s \ "new"')$$),
	('lower(k)', $$(s, id, k) VALUES (0, 1, 'a'), (0, 2, 'key6')$$),
	('upper(v)', $$(s, id, v) VALUES (0, 1, 'key5')$$),
	('n, k', $$(s, id, n, k) VALUES (0, 1, 2, 'Key25')$$),
	('n, lower(k)', $$(s, id, n, k) VALUES (0, 1, 2, 'key35'), (0, 2, 3, 'key25'), (0, 3, 3, 'key36')$$),
	($$((doc->>'a')::int % 5000)$$, $$(s, id, doc) VALUES (0, 1, '{"a": 5005}')$$),
	($$md5(coalesce(btrim(v), '') || '!')$$, $$(s, id, v) VALUES (0, 1, ' Key5')$$),
	('c', $$(s, id, c) VALUES (0, 1, 'KEY5')$$),
	('m, n, folded(v)', $$(s, id, m, n, v) VALUES (0, 1, 'sad', 0, 'key7')$$);
INSERT INTO cases VALUES
	('n, k', $$(s, id, n) VALUES (0, 1, 0), (0, 2, 50)$$, 'NULLS NOT DISTINCT'),
	('lower(v)', $$(s, id, v) VALUES (0, 1, 'key5')$$, 'WHERE gone IS NULL');

SELECT on_shard('shard1', 'CREATE INDEX by_k ON t (lower(k)); CREATE INDEX by_v ON t (lower(v)) WHERE gone IS NULL; ANALYZE t');
SELECT key, options, r.* FROM cases, recheck('shard1', key, insertion, options) r;

-- The shard's own B-trees serve
SELECT postgres_fdw_disconnect_all() IS NOT NULL AS disconnected;
CALL wait_until($$SELECT count(*) = 2 FROM ask_shard('shard1',
	'SELECT 1 FROM pg_stat_user_indexes WHERE indexrelname ~ ''^by_'' AND idx_scan > 0')$$);

-- All is read if a function is the user's, or could fail on rows outside the index
SELECT * FROM recheck('shard1', 'folded(k)', $$(s, id, k) VALUES (0, 1, 'KEY5')$$);
SELECT * FROM recheck('shard1', '(10000000 / (id - 500))', $$(s, id) VALUES (0, 1)$$, 'WHERE id < 400 OR id > 600');

-- Or if the shard folds letters otherwise, or may lack one
\set summer '(s, id, k) VALUES (0, 1, U&''\\00C9T\\00E9'')'
SELECT shard, key, r.*
FROM unnest('{shard1, locale, latin}'::text[]) shard, unnest(ARRAY['lower(k)', 'lower(k COLLATE "C")']) key,
	 recheck(shard, key, :'summer') r
ORDER BY 1, 2;
SELECT * FROM recheck('latin', 'k', $$(s, id, k) VALUES (0, 1, U&'\20AC')$$);
SELECT * FROM recheck('latin', 'k', $$(s, id, k) VALUES (0, 1, 'Key5')$$);

-- Or if its column has values that change on their way here
SELECT on_shard('shard1', 'ALTER TABLE t ALTER price TYPE numeric; UPDATE t SET price = 5.001 WHERE id = 5');
SELECT * FROM recheck('shard1', 'price', $$(s, id, price) VALUES (0, 1, 5)$$);

-- A local partition is read through a B-tree that starts with key columns
INSERT INTO t1 SELECT 1, * FROM (:rows) r;
UPDATE t1 SET k = NULL WHERE id = 8;
CREATE INDEX ON t1 (lower(k) COLLATE "POSIX" DESC);
CREATE INDEX ON t1 (n);
CREATE INDEX ON t1 (k, n);
CREATE INDEX ON t1 (lower(v)) WHERE gone IS NULL;
CREATE INDEX ON t1 (upper(v)) WHERE id > 500;
SELECT key, options, r.* FROM cases, recheck(NULL, key, insertion, options) r WHERE key ~ 'k|\(v\)$';

-- ON CONFLICT scans no partition, even inside a statement that is writing it
CREATE TABLE u (s int, id int NOT NULL, k int) PARTITION BY LIST (s);
CREATE TABLE u1 PARTITION OF u (PRIMARY KEY (id)) FOR VALUES IN (1);
INSERT INTO u SELECT 1, i, i FROM generate_series(1, 1000) i;
CREATE UNIQUE INDEX ON u USING global (k);
CREATE FUNCTION nested(i int) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO u VALUES (1, i + 100, i + 100);
	BEGIN
		INSERT INTO u SELECT 1, i * 100 + j, i + 100 * j FROM generate_series(1, 5) j ON CONFLICT DO NOTHING;
	EXCEPTION WHEN division_by_zero THEN
	END;
	RETURN i;
END $$;
BEGIN;
SELECT pg_stat_get_xact_tuples_returned('u1'::regclass) AS before \gset
INSERT INTO u SELECT 1, i, nested(i) FROM generate_series(2001, 2010) i;
SELECT pg_stat_get_xact_tuples_returned('u1'::regclass) - :before AS rows_scanned;
SELECT count(*) FROM u WHERE id > 1000;
COMMIT;
