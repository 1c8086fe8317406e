-- Partitions come and go, and the answers stay those of a table with a B-tree.

-- Runs a script, one statement a line, with local and with foreign partitions,
-- and prints the outcomes once if the two agree.  "a ||| b" runs b on the twin.
-- A line that starts with "!" runs on the shards too, and with "*" on t alone.
CREATE PROCEDURE play(script text) LANGUAGE plpgsql AS $$
DECLARE
	layout text;
	line text;
	result text;
	story text;
	first_story text;
BEGIN
	FOREACH layout IN ARRAY '{local, mixed}'::text[] LOOP
		SET LOCAL client_min_messages = warning;
		DROP TABLE IF EXISTS t4;
		CALL make_t(layout);
		COMMIT;
		story := '';
		FOREACH line IN ARRAY string_to_array(btrim(script, E'\n'), E'\n') LOOP
			line := btrim(line, E'\t');
			IF line ^@ '!' THEN
				line := substr(line, 3);
				CALL on_shards(line);
			ELSIF line ^@ 'SELECT' THEN
				CALL wait_ready();
				-- An older transaction that commits during a build can make it fail.
				CALL wait_until(format('pg_snapshot_xmin(pg_current_snapshot()) >= %L',
									   pg_snapshot_xmax(pg_current_snapshot())));
			END IF;
			result := CASE WHEN line ^@ '*' THEN (outcome(substr(line, 3))).result
						   ELSE same(split_part(line, '|||', 1),
									 nullif(split_part(line, '|||', 2), '')) END;
			COMMIT;
			IF result <> 'done' THEN
				story := format(E'%s\n%s: %s', story, split_part(line, ' |||', 1), result);
			END IF;
		END LOOP;
		story := format(E'%s\nfaults: %s', story, ARRAY(SELECT faults()));
		IF story IS DISTINCT FROM first_story THEN
			RAISE NOTICE '%', CASE WHEN first_story IS NULL THEN 'outcomes:' ELSE 'MISMATCH:' END || story;
		END IF;
		first_story := story;
		COMMIT;
	END LOOP;
END $$;

-- Truncating a partition, or the table, frees its keys
CALL play($$
	CREATE UNIQUE INDEX g ON t USING global (k)
	* TRUNCATE t2; DELETE FROM twin.t WHERE s = 2
	INSERT INTO t VALUES (3, 4, 'bee')
	SELECT id FROM t WHERE k = 'bee'
	INSERT INTO t VALUES (1, 5, 'bee')
	TRUNCATE t; SELECT 1 / 0
	SELECT id FROM t WHERE k = 'bee'
	INSERT INTO t VALUES (1, 5, 'cat')
	TRUNCATE t; INSERT INTO t VALUES (2, 6, 'cat')
	SELECT k FROM t WHERE k IN ('ant', 'bee', 'cat')
	INSERT INTO t VALUES (1, 7, 'cat')
	INSERT INTO t VALUES (3, 7, 'ant')
$$);

-- A trigger may put rows in again before TRUNCATE has ended
CALL play($$
	CREATE UNIQUE INDEX g ON t USING global (k)
	* CREATE FUNCTION x.refill() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (1, 4, ''bee''), (2, 2, ''ant''); RETURN NULL; END'
	CREATE TRIGGER refill AFTER TRUNCATE ON t EXECUTE FUNCTION x.refill()
	TRUNCATE t
	SELECT id, k FROM t WHERE k IN ('ant', 'bee', 'cat')
	INSERT INTO t VALUES (3, 5, 'ant')
$$);

-- Attaching a table with other column numbers and a familiar id
CALL play($$
	CREATE UNIQUE INDEX g ON t USING global (k)
	CREATE TABLE t4 (junk int, live bool, note text, n int, k text, id int NOT NULL, s int NOT NULL, PRIMARY KEY (s, id))
	ALTER TABLE t4 DROP junk
	INSERT INTO t4 (s, id, k) VALUES (4, 1, 'ant')
	ALTER TABLE t ATTACH PARTITION t4 FOR VALUES IN (4) ||| INSERT INTO t (s, id, k) SELECT s, id, k FROM t4
	UPDATE t4 SET k = 'dog'
	* ALTER TABLE t ATTACH PARTITION t4 FOR VALUES IN (4); INSERT INTO twin.t (s, id, k) SELECT s, id, k FROM t4
	DELETE FROM t WHERE s = 1
	SELECT s FROM t WHERE k = 'dog'
	INSERT INTO t VALUES (4, 2, 'bee')
	INSERT INTO t VALUES (2, 5, 'dog')
	UPDATE t SET k = 'eel' WHERE k = 'dog'
	SELECT s FROM t WHERE k = 'eel'
$$);

-- Dropping or creating the index in a transaction that writes
CALL play($$
	CREATE UNIQUE INDEX g ON t USING global (k)
	INSERT INTO t VALUES (2, 4, 'dog'); DROP INDEX g; INSERT INTO t VALUES (3, 5, 'dog')
	SELECT id FROM t WHERE k = 'dog'
	DELETE FROM t WHERE id = 4; CREATE UNIQUE INDEX g ON t USING global (k); INSERT INTO t VALUES (2, 6, 'eel')
	SELECT id FROM t WHERE k IN ('dog', 'eel')
	INSERT INTO t VALUES (1, 7, 'eel')
	DROP INDEX g; SELECT 1 / 0
	INSERT INTO t VALUES (1, 7, 'dog')
	INSERT INTO t VALUES (3, 8, 'fox'); REINDEX INDEX g; INSERT INTO t VALUES (2, 9, 'fox')
	INSERT INTO t VALUES (3, 8, 'fox'); REINDEX INDEX g
	SELECT id FROM t WHERE k = 'fox'
	DROP INDEX g
	TRUNCATE t; CREATE UNIQUE INDEX g ON t USING global (k); INSERT INTO t VALUES (2, 1, 'ant'), (3, 1, 'ant')
	TRUNCATE t; CREATE UNIQUE INDEX g ON t USING global (k); INSERT INTO t VALUES (2, 1, 'ant'), (3, 1, 'bee')
	SELECT s FROM t WHERE k IN ('bee', 'fox')
$$);

-- A partition that is detached or dropped takes its keys along
CALL play($$
	CREATE UNIQUE INDEX g ON t USING global (k)
	* ALTER TABLE t DETACH PARTITION t2; DELETE FROM twin.t WHERE s = 2
	SELECT k FROM t WHERE k = 'bee'
	INSERT INTO t VALUES (3, 4, 'bee')
	* INSERT INTO t2 VALUES (2, 5, 'ant')
	* ALTER TABLE t ATTACH PARTITION t2 FOR VALUES IN (2)
	* UPDATE t2 SET k = k || 's'
	* ALTER TABLE t ATTACH PARTITION t2 FOR VALUES IN (2); INSERT INTO twin.t TABLE t2
	SELECT id FROM t WHERE k IN ('ant', 'ants', 'bee', 'bees')
	INSERT INTO t VALUES (1, 6, 'bees')
	* DROP TABLE t1; DELETE FROM twin.t WHERE s = 1
	SELECT k FROM t WHERE k = 'ant'
	INSERT INTO t VALUES (2, 7, 'ant')
$$);

-- Sub-partitions and a default partition
CALL play($$
	CREATE UNIQUE INDEX g ON t USING global (k)
	* CREATE TABLE t4 (LIKE t INCLUDING DEFAULTS, PRIMARY KEY (s, id)) PARTITION BY RANGE (id)
	* CREATE TABLE t4a PARTITION OF t4 FOR VALUES FROM (0) TO (10)
	* INSERT INTO t4 VALUES (4, 4, 'dog'); INSERT INTO twin.t TABLE t4
	* ALTER TABLE t ATTACH PARTITION t4 FOR VALUES IN (4)
	* CREATE TABLE t4b PARTITION OF t4 FOR VALUES FROM (10) TO (20)
	* CREATE TABLE t5 PARTITION OF t (PRIMARY KEY (s, id)) DEFAULT
	INSERT INTO t VALUES (4, 14, 'eel'), (9, 9, 'fox')
	INSERT INTO t4 VALUES (4, 15, 'dog') ||| INSERT INTO t VALUES (4, 15, 'dog')
	INSERT INTO t VALUES (2, 15, 'fox')
	UPDATE t SET id = 16 WHERE k = 'dog'
	SELECT s, id FROM t WHERE k IN ('dog', 'eel', 'fox')
	* SELECT indexname FROM pg_indexes WHERE indexdef LIKE '%USING global%'
	* TRUNCATE t4; DELETE FROM twin.t WHERE s = 4
	INSERT INTO t VALUES (3, 5, 'dog'), (4, 5, 'gnu')
	* ALTER TABLE t DETACH PARTITION t4; DELETE FROM twin.t WHERE s = 4
	INSERT INTO t VALUES (2, 5, 'gnu')
	* INSERT INTO t4 VALUES (4, 6, 'ant')
	* SELECT count(*) FROM pg_trigger JOIN pg_partition_tree('t4') ON relid = tgrelid
	SELECT s FROM t WHERE k IN ('ant', 'dog', 'eel', 'gnu')
$$);

-- Columns are added, retyped and dropped
CALL play($$
	CREATE UNIQUE INDEX g ON t USING global (n) INCLUDE (k)
	! ALTER TABLE t ADD extra int DEFAULT 7
	CREATE INDEX g2 ON t USING global (extra)
	SELECT id FROM t WHERE extra = 7
	* CREATE INDEX t1_n_k_idx ON t1 (n, k)
	! ALTER TABLE t ALTER n TYPE bigint
	INSERT INTO t VALUES (2, 4, 'dog', 5000000000)
	INSERT INTO t VALUES (3, 5, 'eel', 5000000000)
	SELECT k FROM t WHERE n > 15 ORDER BY n
	* CALL on_shards('CREATE UNIQUE INDEX ON t (k)')
	CREATE INDEX g3 ON t USING global (live) WITH (row_key = 'k')
	! ALTER TABLE t ALTER k TYPE name
	INSERT INTO t VALUES (3, 5, 'fox', 1, NULL, false)
	SELECT * FROM t WHERE live = false
	ALTER TABLE t DROP extra
	* CALL on_shards('ALTER TABLE t DROP extra')
	UPDATE t SET n = 2 WHERE n = 1
	SELECT k FROM t WHERE n = 2
	* SELECT index_name FROM global_index.indexes ORDER BY 1
$$);

-- Only without foreign partitions may the coordinator rewrite the values
CALL make_t('local');
SELECT same('CREATE UNIQUE INDEX g ON t USING global (n)');
SELECT same('ALTER TABLE t ALTER n TYPE bigint USING n / 20');
SELECT same('ALTER TABLE t ALTER n TYPE text USING n + 1');
SELECT same($$SELECT k FROM t WHERE n IN ('20', '31')$$);
SELECT faults();
