-- Rows that are not as their entries say.  agree() compares with no routing.
\set ECHO none
\i test/lib/queries.sql
\set ECHO all

CREATE FUNCTION agree(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	routed text := (outcome(statement)).result;
	plain text;
BEGIN
	SET LOCAL global_index.enable_routing = off;
	plain := (outcome(statement)).result;
	SET LOCAL global_index.enable_routing = on;
	RETURN route(statement) || ' | '
		|| CASE WHEN routed = plain THEN routed ELSE format('MISMATCH: %s, not %s', routed, plain) END;
END $$;

CREATE TABLE reads (statement text);
INSERT INTO reads VALUES
	($$SELECT k, n FROM t WHERE k = 'new'$$),
	($$SELECT k, n FROM t WHERE k = 'ant'$$),
	($$SELECT k, n FROM t WHERE k IN ('ant', 'new')$$),
	($$SELECT k, n FROM t WHERE k = 'bee'$$),
	($$SELECT k, id FROM t WHERE k > 'a'$$),
	($$SELECT k, note FROM t WHERE k > 'a' ORDER BY k$$),
	($$SELECT k, note FROM t WHERE k > 'a' ORDER BY k DESC LIMIT 1$$),
	($$SELECT k, note FROM t WHERE k > 'a' ORDER BY k LIMIT 2 OFFSET 3$$);

-- An old snapshot shows a deleted row beside a new one with its row key
\set reuse 'BEGIN ISOLATION LEVEL REPEATABLE READ \\; SELECT count(*) FROM t \\; SELECT elsewhere(''DELETE FROM public.t WHERE id < 3'')'
CALL make_t('local');
CREATE INDEX g ON t USING global (k);
:reuse;
INSERT INTO t VALUES (1, 1, 'new', 11, 'x'), (2, 2, 'bee', 21, 'b');
SELECT agree(statement) FROM reads;
-- A row that this transaction has changed can have an older entry
UPDATE t SET n = 31 WHERE id = 3;
SELECT agree($$SELECT n FROM t WHERE k = 'cat'$$);
-- Without a B-tree to find the rows
UPDATE pg_index SET indisvalid = false WHERE indrelid IN ('t1'::regclass, 't2'::regclass);
SELECT agree(statement) FROM reads;
ROLLBACK;

CALL make_t('foreign');
CREATE INDEX g ON t USING global (k) WITH (direct_writes = accept);
CALL wait_ready();
:reuse;
INSERT INTO t VALUES (1, 1, 'new', 11, 'x'), (2, 2, 'bee', 21, 'b');
SELECT agree(statement) FROM reads;
ROLLBACK;

-- An ordered scan under a join meets keys that have changed, before their entries
INSERT INTO t SELECT 1, i, 'k' || i, i, 'x' FROM generate_series(10, 49) i;
CREATE VIEW wanted AS
	SELECT id FROM t, LATERAL (SELECT WHERE note = 'x' AND id IN (10, 30, 40) OFFSET 0) w
	WHERE k > 'k' ORDER BY k LIMIT 3;
ALTER SYSTEM SET global_index.test_points = 'worker_before_apply:wait';
SELECT pg_reload_conf();
CALL wait_applied();
SELECT pg_advisory_lock(hashtext('worker_before_apply'));
SELECT on_shard('shard1', $$UPDATE t SET k = CASE id WHEN 30 THEN 'k0' ELSE 'k99' END WHERE id IN (30, 40)$$);
SELECT agree('SELECT array_agg(id) FROM wanted');
SELECT pg_advisory_unlock_all();
CALL wait_applied();

-- The same where only the reader's own transaction can change them
ALTER INDEX g SET (direct_writes = refuse);
CALL wait_applied();
SELECT effort(replace(pg_get_viewdef('wanted'), 'LIMIT 3', 'LIMIT 2'));
BEGIN;
DECLARE c CURSOR FOR TABLE wanted;
FETCH 1 FROM c;
UPDATE t SET k = 'k98' WHERE s = 1 AND id = 40;
FETCH ALL FROM c;
ROLLBACK;
CREATE FUNCTION move() RETURNS bool LANGUAGE sql
AS $$ UPDATE t1 SET k = 'k98' WHERE id = 40 RETURNING true $$;
SELECT id, move() FROM wanted;

-- A scan that meets a damaged entry too late fails rather than leave a row out
CALL make_t('local');
CREATE INDEX g ON t USING global (k);
SELECT entry_table FROM global_index.index_partitions \gset
SELECT attname FROM pg_attribute WHERE attrelid = :'entry_table'::regclass AND attnum = 1 \gset
UPDATE :entry_table SET :"attname" = 'dog' WHERE :"attname" = 'bee';
SELECT k, note FROM t WHERE k > 'a' ORDER BY k;
