-- locate(), watermarks and tokens, the views, and who may use them.
\pset format unaligned
\set SHOW_CONTEXT never

CALL make_t('mixed');
INSERT INTO t VALUES (3, 4, 'ant', 20), (2, 5, NULL, 20);
CREATE UNIQUE INDEX g ON t USING global (n, k) WITH (direct_writes = accept);
CREATE INDEX later ON t USING global (k) WITH (mode = 'async');
CALL wait_applied();

-- locate() takes a key or a prefix, of any type that spells it.
SELECT index_partition, partition_name, server_name, row_key, owner_epoch FROM global_index.locate('g', 10);
SELECT partition_name, server_name, row_key FROM global_index.locate('g', 20);
SELECT row_key FROM global_index.locate('g', 20, 'bee');
SELECT row_key FROM global_index.locate('g', '20', 'bee');
SELECT row_key FROM global_index.locate('g', 20::bigint, 'bee'::varchar);
SELECT row_key FROM global_index.locate('g', VARIADIC ARRAY['20', 'ant']);
SELECT row_key FROM global_index.locate('g', 20, NULL);
SELECT row_key FROM global_index.locate('g', 21);
PREPARE untyped AS SELECT row_key FROM global_index.locate('g', $1, $2);
EXECUTE untyped(30, 'cat');
SELECT contacted($$SELECT * FROM global_index.locate('g', 20)$$);

SELECT base_version FROM global_index.locate('g', 30) \gset
UPDATE t SET k = 'cow' WHERE id = 3;
SELECT base_version > :base_version AS newer FROM global_index.locate('g', 30);

SELECT * FROM global_index.locate('g', 20, 'bee', 1);
SELECT * FROM global_index.locate('g', VARIADIC '{}'::text[]);
SELECT * FROM global_index.locate('g', VARIADIC NULL::text[]);
SELECT * FROM global_index.locate('g', 'twenty');
SELECT * FROM global_index.locate(NULL, 20);
SELECT * FROM global_index.locate('t1_pkey', 20);

-- Tokens and watermarks
SELECT on_shard('shard2', $$INSERT INTO t VALUES (2, 6, 'dog', 60)$$);
SELECT clock_timestamp() AS written, global_index.token() AS token \gset
SELECT global_index.wait_for('later', :'token', '60s');
SELECT row_key FROM global_index.locate('later', 'dog');
SELECT global_index.watermark('later') AS watermark \gset
SELECT :'watermark'::timestamptz BETWEEN :'written' AND clock_timestamp() AS passed;
SELECT global_index.wait_for('later', ' ' || upper(:'token') || E'\n', '0');
SELECT global_index.token() > :'token' COLLATE "C" AS grows;
SELECT global_index.wait_for('later', '0fffffffffffffff', '10ms') AS future;
SELECT global_index.wait_for('later', 'soon');
SELECT global_index.wait_for('later', '');
SELECT global_index.wait_for('later', 'ffffffffffffffff');
SELECT global_index.wait_for('later', :'token', '-1s');
SELECT global_index.watermark('t');

-- The views
CALL wait_applied();
SELECT schema_name, table_name, index_name, indexrelid::regclass, mode, is_unique, state,
	   size_bytes > 0 AS sized, duplicates
FROM global_index.indexes ORDER BY index_name;
SELECT index_name, partition_name, partition_relid::regclass, server_name, state,
	   watermark >= :'written' AS passed, lag >= '0' AS lag, backlog >= 0 AS backlog, owner_epoch, last_error
FROM global_index.watermarks ORDER BY 1, 2;

-- A partition whose table does not exist yet is not vouched for, nor compared.
CREATE FOREIGN TABLE t4 PARTITION OF t FOR VALUES IN (4) SERVER shard1 OPTIONS (table_name 'absent');
CALL wait_until($$SELECT bool_and(last_error IS NOT NULL) FROM global_index.watermarks WHERE partition_name = 't4'$$);
SELECT index_name, state, global_index.watermark(indexrelid) FROM global_index.indexes ORDER BY 1;
SELECT state, watermark, lag FROM global_index.watermarks WHERE partition_name = 't4' AND index_name = 'g';
SELECT * FROM global_index.verify('g');

-- A role without privileges sees nothing.
CREATE ROLE regress_gi_stranger;
CREATE ROLE regress_gi_reader;
CREATE ROLE regress_gi_monitor IN ROLE pg_monitor;
GRANT SELECT (id) ON t TO regress_gi_reader;
SET ROLE regress_gi_stranger;
SELECT (SELECT count(*) FROM global_index.indexes) AS indexes, count(*) AS watermarks FROM global_index.watermarks;
SELECT global_index.watermark('g');
SELECT global_index.wait_for('g', global_index.token());
SELECT global_index.index_size('g');
SELECT global_index.cleanup('shard2');

-- Readers and monitors see how the index is doing, but no entry.
SET ROLE regress_gi_reader;
SELECT count(*), count(last_error) AS errors FROM global_index.watermarks;
SELECT global_index.wait_for('g', global_index.token(), '0');
SELECT * FROM global_index.locate('g', 20);
SET ROLE regress_gi_monitor;
SELECT count(*), count(last_error) AS errors FROM global_index.watermarks;
SELECT count(size_bytes) FROM global_index.indexes;
SELECT * FROM global_index.locate('g', '20');
SELECT * FROM global_index.verify('g');
SELECT * FROM global_index.reconcile('g');
SELECT global_index.take_over('g');
RESET ROLE;
DROP FOREIGN TABLE t4;

-- Taking over one's own shards, and cleaning them up, changes nothing.
SELECT global_index.take_over('g');
SELECT global_index.cleanup('shard2');
SELECT DISTINCT state, owner_epoch FROM global_index.watermarks;
SELECT global_index.cleanup('nowhere');
BEGIN;
DROP INDEX g, later;
SELECT global_index.cleanup('shard2');
ROLLBACK;
BEGIN READ ONLY;
SELECT global_index.take_over('g');
ROLLBACK;
INSERT INTO t VALUES (2, 7, 'cow', 30);
SELECT faults();
