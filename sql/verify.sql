-- verify() and reconcile(), on drift planted in the entry tables.
\pset format unaligned
\set SHOW_CONTEXT never

-- Runs a statement in which %1$s is an entry table, on each of an index's.
CREATE PROCEDURE plant(index regclass, statement text) LANGUAGE plpgsql AS $$
DECLARE
	entries text;
BEGIN
	FOR entries IN SELECT entry_table FROM global_index.index_partitions WHERE indexrelid = index LOOP
		EXECUTE format(statement, entries);
	END LOOP;
END $$;
CREATE FUNCTION member(index regclass, leaf regclass) RETURNS int LANGUAGE sql AS $$
	SELECT id FROM global_index.member WHERE indexrelid = index AND partition = leaf AND state <> 'x'
$$;

CALL make_t('mixed');
INSERT INTO t SELECT i % 3 + 1, i, 'k' || i, i FROM generate_series(10, 39) i;
CREATE UNIQUE INDEX g ON t USING global (k) INCLUDE (n) WITH (direct_writes = accept);
CALL wait_applied();
SELECT * FROM global_index.verify('g');
CREATE TABLE before AS TABLE t;

-- Each kind, on the local t1 and on shards
CALL plant('g', $$
	DELETE FROM %1$s WHERE row2 IN (12, 13);
	UPDATE %1$s SET key1 = 'wrong' || row2 WHERE row2 IN (15, 16);
	UPDATE %1$s SET include1 = NULL WHERE row2 = 17;
	INSERT INTO %1$s SELECT 'ghost' || row1, 0, row1, 99, member, version FROM %1$s WHERE row2 IN (1, 2);
	INSERT INTO %1$s SELECT * FROM %1$s WHERE row2 = 20;
	UPDATE %1$s SET member = member('g', 't3') WHERE row2 IN (21, 22)$$);
SELECT * FROM global_index.verify('g') ORDER BY row_key;

-- One partition, and ranges of row keys, whose end is excluded
SELECT problem, row_key FROM global_index.verify('g', 't2') ORDER BY row_key;
SELECT row_key FROM global_index.verify('g', from_row => '[2, 16]') ORDER BY 1;
SELECT row_key FROM global_index.verify('g', to_row => '[1, 21]') ORDER BY 1;
SELECT row_key FROM global_index.verify('g', from_row => '[2]', to_row => '[3]') ORDER BY 1;
SELECT row_key FROM global_index.verify('g', 't2', '["2", "14"]', '[2, 17]');
SELECT row_key FROM global_index.verify('g', from_row => '[3]', to_row => '[2]');

-- A repair keeps to its range, and is undone with its transaction.
BEGIN;
SELECT count(*) FROM global_index.reconcile('g') WHERE repaired;
SELECT count(*) FROM global_index.verify('g');
ROLLBACK;
SELECT problem, row_key, repaired FROM global_index.reconcile('g', 't2', to_row => '[2, 17]') ORDER BY 2;
SELECT repairs AS repairs_before FROM global_index.indexes \gset
SELECT problem, row_key, repaired FROM global_index.reconcile('g') ORDER BY 2;
SELECT repairs - :repairs_before AS entries_repaired FROM global_index.indexes;
SELECT * FROM global_index.verify('g');
SELECT id FROM t WHERE k IN ('k12', 'k13', 'k15', 'k20', 'k22', 'wrong16', 'ghost2') ORDER BY id;
(TABLE t EXCEPT ALL TABLE before) UNION ALL (TABLE before EXCEPT ALL TABLE t);

-- A duplicate is reported for each of its rows, and no repair changes a row.
SELECT on_shard('shard3', $$INSERT INTO t VALUES (3, 50, 'ant', 0), (3, 51, 'bee', 0), (3, 52, NULL, 0), (3, 53, NULL, 0)$$);
CALL wait_trimmed('shard3');
SELECT * FROM global_index.reconcile('g') ORDER BY row_key;
SELECT problem, row_key FROM global_index.verify('g', 't2') ORDER BY 2;
CALL plant('g', 'DELETE FROM %s WHERE row2 = 51');
SELECT problem, row_key FROM global_index.verify('g') WHERE expected ->> 0 = 'bee' ORDER BY 2, 1;
SELECT problem, row_key, repaired FROM global_index.reconcile('g', 't3', '[3, 51]') ORDER BY 2, 1;
DELETE FROM t WHERE id >= 50;

-- A transaction's own writes are no fault, whatever its snapshot.
BEGIN ISOLATION LEVEL REPEATABLE READ;
INSERT INTO t VALUES (1, 60, 'own1'), (2, 61, 'own2');
DELETE FROM t WHERE id IN (12, 13);
SELECT on_shard('shard2', $$UPDATE t SET k = 'later' WHERE id = 16$$);
SELECT dblink_exec(replace(conninfo('shard2'), 'shard_shard2', 'coordinator'), $$CALL wait_trimmed('shard2')$$);
SELECT * FROM global_index.reconcile('g');
COMMIT;
CALL wait_applied();
SELECT faults();

-- Bad arguments
SELECT * FROM global_index.verify(NULL);
SELECT * FROM global_index.verify('t');
SELECT * FROM global_index.verify('t1_pkey');
SELECT * FROM global_index.verify(0);
SELECT * FROM global_index.verify('g', 'twin.t');
SELECT * FROM global_index.verify('g', 't');
SELECT * FROM global_index.verify('g', from_row => '1');
SELECT * FROM global_index.verify('g', from_row => '{"s": 1}');
SELECT * FROM global_index.verify('g', from_row => '[]');
SELECT * FROM global_index.verify('g', to_row => '[1, 2, 3]');
SELECT * FROM global_index.verify('g', to_row => '[1, null]');
SELECT * FROM global_index.verify('g', to_row => '["one"]');
BEGIN READ ONLY;
SELECT * FROM global_index.verify('g');
SELECT * FROM global_index.reconcile('g');
ROLLBACK;
DROP INDEX g;

-- An asynchronous, partial index on an expression
CREATE INDEX g ON t USING global (upper(k) DESC) WITH (mode = 'async') WHERE live;
UPDATE t SET live = false WHERE id = 19;
CALL wait_applied();
CALL wait_trimmed('shard2');
CALL plant('g', $$
	INSERT INTO %1$s SELECT 'K19', row1, 19, member, version FROM %1$s WHERE row2 = 2;
	UPDATE %1$s SET key1 = lower(key1) WHERE row2 = 25;
	DELETE FROM %1$s WHERE row2 IN (1, 3)$$);
SELECT * FROM global_index.reconcile('g') ORDER BY row_key;
SELECT faults();
DROP INDEX g;

-- An entry in the wrong index partition
CREATE INDEX g ON t USING global (k) WITH (index_partitions = 2);
CALL wait_applied();
SELECT a.entry_table AS home, b.entry_table AS elsewhere
FROM global_index.locate('g', 'bee') l
JOIN global_index.index_partitions a USING (index_partition)
JOIN global_index.index_partitions b ON b.index_partition <> l.index_partition \gset
WITH moved AS (DELETE FROM :home WHERE key1 = 'bee' RETURNING *) INSERT INTO :elsewhere TABLE moved;
SELECT problem, row_key, expected -> 'partition' AS partition,
	   expected -> 'index_partition' <> actual -> 'index_partition' AS differs, repaired
FROM global_index.reconcile('g');
SELECT id FROM t WHERE k = 'bee';
SELECT faults();
DROP INDEX g;

-- More faults than a batch holds, and than fit in memory
INSERT INTO t SELECT i % 2 + 1, i, md5(i::text), i FROM generate_series(100, 5099) i;
CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = accept);
CALL wait_applied();
CALL wait_trimmed('shard2');
CALL plant('g', $$DELETE FROM %1$s WHERE row2 >= 2600; UPDATE %1$s SET key1 = key1 || '!' WHERE row2 >= 100$$);
SET work_mem = '64kB';
SET maintenance_work_mem = '1MB';
SELECT problem, repaired, count(*) FROM global_index.reconcile('g') GROUP BY 1, 2 ORDER BY 1;
RESET work_mem;
RESET maintenance_work_mem;
SELECT faults();
DROP TABLE t;

-- A row key that has stopped being one
SELECT on_shard('shard1', 'CREATE TABLE loose (id int PRIMARY KEY, k text)');
CREATE TABLE loose (id int NOT NULL, k text) PARTITION BY LIST (k);
CREATE FOREIGN TABLE loose1 PARTITION OF loose DEFAULT SERVER shard1 OPTIONS (table_name 'loose');
INSERT INTO loose VALUES (1, 'ant');
CREATE INDEX g ON loose USING global (k) WITH (direct_writes = accept);
CALL wait_applied();
SELECT on_shard('shard1', $$ALTER TABLE loose DROP CONSTRAINT loose_pkey; INSERT INTO loose VALUES (1, 'bee')$$);
SELECT * FROM global_index.verify('g');
DROP TABLE loose;

-- Row keys go out and come in as jsonb_build_array() writes them.
\set columns 'at timestamp NOT NULL, "Odd name" text NOT NULL, path int[] NOT NULL, k int'
SELECT on_shard('shard1', format('CREATE TABLE e (%s, PRIMARY KEY (at, "Odd name", path))', :'columns'));
CREATE TABLE e (:columns) PARTITION BY LIST (k);
CREATE TABLE e2 PARTITION OF e (PRIMARY KEY (at, "Odd name", path)) FOR VALUES IN (2);
CREATE FOREIGN TABLE e1 PARTITION OF e DEFAULT SERVER shard1 OPTIONS (table_name 'e');
INSERT INTO e SELECT make_date(2020, 2, d), E'O''Brien \\ "é"', ARRAY[d, p], k
FROM generate_series(1, 3) d, generate_series(1, 2) p, generate_series(1, 2) k;
CREATE INDEX g ON e USING global (k);
CALL wait_applied();
CALL plant('g', 'DELETE FROM %s');
SET DateStyle = 'SQL, DMY';
SELECT partition_name, row_key, repaired
FROM global_index.reconcile('g', NULL, jsonb_build_array('2020-02-02'::timestamp, E'O''Brien \\ "é"', ARRAY[2, 2]), '["03/02/2020"]')
ORDER BY 1;
SELECT count(*) FROM global_index.reconcile('g') WHERE repaired;
SELECT faults();
