-- Plans, locks and privileges of routed writes and of ON CONFLICT.  Their
-- answers are checked by test/t/cases.pl.
\pset format unaligned
\pset tuples_only on

-- What EXPLAIN ANALYZE says about routing, which every version words alike.
CREATE FUNCTION analyzed(statement text) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
	line text;
BEGIN
	FOR line IN EXECUTE 'EXPLAIN (ANALYZE, COSTS OFF) ' || statement LOOP
		IF line ~ 'Index(es)?:|Partitions|Directly|Conflicting' THEN
			RETURN NEXT trim(line);
		END IF;
	END LOOP;
END $$;

CREATE FUNCTION locked(prefix text) RETURNS name[] LANGUAGE sql
RETURN ARRAY(SELECT DISTINCT relname FROM pg_locks JOIN pg_class c ON c.oid = relation
			 WHERE pid = pg_backend_pid() AND relkind IN ('r', 'p', 'f')
			   AND relname ~ ('^' || prefix || '[0-9_]*$') ORDER BY 1);

CALL make_t('foreign');
CREATE UNIQUE INDEX g ON t USING global (k);
CREATE INDEX by_n ON t USING global (n);
CALL wait_ready();

-- The statement is pushed down to the one shard.
EXPLAIN (VERBOSE, COSTS OFF) UPDATE t SET n = n + 1 WHERE k = 'bee';
EXPLAIN (VERBOSE, COSTS OFF) DELETE FROM t WHERE k IN ('ant', 'cat') RETURNING id;
EXPLAIN (COSTS OFF) SELECT id FROM t WHERE k = 'cat' FOR UPDATE;
SELECT analyzed($$UPDATE t SET note = 'x' WHERE k = 'bee'$$);
SELECT analyzed($$DELETE FROM t WHERE k = 'nobody'$$);
SELECT analyzed($$SELECT * FROM t WHERE n > 10 FOR SHARE$$);

-- A whole unique key beats another index.  The shard key with the row key
-- needs neither.
SELECT analyzed($$UPDATE t SET note = 'x' WHERE n = 20 AND k = 'bee'$$);
SELECT analyzed($$UPDATE t SET note = 'x' WHERE n = 20 AND k > 'ant'$$);
EXPLAIN (COSTS OFF) UPDATE t SET note = 'x' WHERE s = 2 AND id = 2 AND k = 'bee';

-- Each execution counts as one read, and planning as none.
PREPARE u(text) AS UPDATE t SET note = 'y' WHERE k = $1;
SELECT routed_reads AS reads, partitions_skipped AS skipped
FROM global_index.indexes WHERE index_name = 'g' \gset
EXECUTE u('bee');
SELECT routed_reads - :reads, partitions_skipped - :skipped
FROM global_index.indexes WHERE index_name = 'g';

-- A generic plan locks only what this execution needs.
SET plan_cache_mode = force_generic_plan;
BEGIN;
EXECUTE u('ant');
SELECT locked('t');
COMMIT;
BEGIN;
EXECUTE u('cat');
SELECT locked('t');
COMMIT;
RESET plan_cache_mode;

-- A partition that has just been written is asked whatever the entries say.
CREATE FUNCTION rename_in_passing() RETURNS SETOF text LANGUAGE sql AS $f$
	SELECT analyzed($$UPDATE t SET note = 'found' WHERE k = 'dog'$$)
$f$;
WITH added AS (INSERT INTO t3 VALUES (3, 4, 'dog') RETURNING id)
SELECT rename_in_passing() FROM added;
SELECT note FROM t WHERE k = 'dog';

-- Hash, range and default partitions, two levels deep
CREATE TABLE h (s int, id int, k int, PRIMARY KEY (s, id)) PARTITION BY RANGE (s);
CREATE TABLE h1 PARTITION OF h FOR VALUES FROM (0) TO (10) PARTITION BY HASH (id);
CREATE TABLE h2 PARTITION OF h FOR VALUES FROM (10) TO (20);
CREATE TABLE h3 PARTITION OF h DEFAULT PARTITION BY LIST (id);
CREATE TABLE h1_0 PARTITION OF h1 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE h1_1 PARTITION OF h1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE h3_0 PARTITION OF h3 FOR VALUES IN (1);
CREATE TABLE h3_1 PARTITION OF h3 DEFAULT;
INSERT INTO h VALUES (1, 1, 1), (1, 3, 2), (10, 1, 3), (20, 1, 4), (20, 2, 5);
CREATE INDEX hk ON h USING global (k);
BEGIN;
UPDATE h SET k = k WHERE k = 2 RETURNING tableoid::regclass, *;
SELECT locked('h');
COMMIT;
BEGIN;
SELECT tableoid::regclass, * FROM h WHERE k IN (3, 5) FOR UPDATE;
SELECT locked('h');
COMMIT;
BEGIN;
DELETE FROM h WHERE k < 9 AND s <> 10 AND s > 15 AND id = 2 RETURNING tableoid::regclass, *;
SELECT locked('h');
ROLLBACK;

-- Past so many entries, asking every partition is cheaper than reading on.
INSERT INTO h SELECT 10, i, 7 FROM generate_series(2, 5002) i;
SELECT analyzed('UPDATE h SET k = 7 WHERE k = 7');

-- Privileges are the table's, and are checked before any entry is read.
CREATE ROLE regress_gi_clerk;
GRANT SELECT ON h TO regress_gi_clerk;
SELECT routed_reads AS reads FROM global_index.indexes WHERE index_name = 'hk' \gset
SET ROLE regress_gi_clerk;
UPDATE h SET k = 0 WHERE k = 2;
RESET ROLE;
SELECT routed_reads - :reads FROM global_index.indexes WHERE index_name = 'hk';

-- Row security applies, and keeps a condition that could leak from the entries.
GRANT UPDATE ON h TO regress_gi_clerk;
ALTER TABLE h ENABLE ROW LEVEL SECURITY;
CREATE POLICY low ON h USING (s < 15);
CREATE INDEX h_abs ON h USING global (abs(id));
SET ROLE regress_gi_clerk;
UPDATE h SET k = k WHERE k IN (2, 4) RETURNING *;
SELECT analyzed('UPDATE h SET k = k WHERE k = 2');
SELECT count(*) FROM analyzed('UPDATE h SET k = k WHERE abs(id) = 3');
RESET ROLE;
SELECT analyzed('UPDATE h SET k = k WHERE abs(id) = 3');

-- ON CONFLICT
EXPLAIN (COSTS OFF) INSERT INTO t VALUES (3, 5, 'bee') ON CONFLICT DO NOTHING;
SELECT analyzed($$INSERT INTO t VALUES (3, 5, 'bee'), (3, 6, 'eel') ON CONFLICT (k) DO NOTHING$$);
EXPLAIN (COSTS OFF) INSERT INTO t VALUES (3, 7, 'bee') ON CONFLICT (k) DO UPDATE SET n = 0 WHERE t.live;
INSERT INTO t VALUES (3, 7, 'bee') ON CONFLICT ON CONSTRAINT g DO NOTHING;

SELECT faults();
