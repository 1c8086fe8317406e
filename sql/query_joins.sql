-- Joins that fetch in batches, and repeated scans of a distrusted partition.
\set ECHO none
\i test/lib/queries.sql
\set ECHO all

CALL make_t('mixed');
INSERT INTO twin.t SELECT i % 3 + 1, i, CASE WHEN i % 100 > 0 THEN 'k' || i END, i / 2, 'x' || i % 7, i % 5 > 0
FROM generate_series(4, 9000) i;
ALTER SERVER shard2 OPTIONS (ADD batch_size '1000');
ALTER SERVER shard3 OPTIONS (ADD batch_size '1000');
INSERT INTO t SELECT * FROM twin.t WHERE id > 3;
CREATE INDEX ON twin.t (k);
CREATE INDEX ON twin.t (n);
CREATE UNIQUE INDEX g ON t USING global (k);
CREATE INDEX by_n ON t USING global (n, note);
CREATE INDEX by_upper ON t USING global (upper(k)) WHERE live;
-- Keys that repeat, that no row has, and that are null
CREATE TABLE o AS
SELECT i, CASE WHEN i % 11 > 0 THEN 'k' || i % 250 * 41 END AS key, (i % 250 * 19)::int8 AS m, 'x' || i % 3 AS tag
FROM generate_series(1, 300) i;
UPDATE o SET m = 5000000000 + i WHERE i % 50 = 0;
CREATE VIEW few AS SELECT * FROM o WHERE i % 10 = 1;
ANALYZE t, o, twin.t;
CALL analyze_entries();
CALL wait_ready();

-- The joins of a plan, and a digest of the rows if the twin has the same
CREATE FUNCTION joined(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	plan jsonb;
	result text := same(statement);
BEGIN
	EXECUTE 'EXPLAIN (FORMAT JSON) ' || statement INTO plan;
	RETURN format('%s%s | %s', route(statement),
		CASE WHEN plan @? 'strict $.** ? (@."Custom Plan Provider" == "Global Index Join")' THEN ' in batches' END,
		CASE WHEN length(result) > 60 AND result NOT LIKE 'MISMATCH%'
			 THEN cardinality(string_to_array(result, ') (')) || ' rows' ELSE left(result, 200) END);
END $$;
CREATE FUNCTION batches(statement text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
	plan jsonb;
BEGIN
	EXECUTE 'EXPLAIN (ANALYZE, FORMAT JSON) ' || statement INTO plan;
	RETURN jsonb_path_query_first(plan, 'strict $.** ? (exists (@."Index"))."Actual Loops"');
END $$;

CREATE TABLE shapes (name text, statement text);
INSERT INTO shapes VALUES
	('inner', 'SELECT i, t.* FROM few JOIN t ON k = key'),
	('left', 'SELECT i, id, note FROM few LEFT JOIN t ON k = key AND note <> tag'),
	('left, filtered', 'SELECT i, id FROM few LEFT JOIN t ON k = key WHERE note IS DISTINCT FROM tag'),
	('placeholder', 'SELECT i, v FROM few LEFT JOIN (SELECT k, coalesce(note, ''?'') v FROM t) x ON k = key'),
	('semi', 'SELECT i FROM few WHERE EXISTS (SELECT FROM t WHERE n = m AND live)'),
	('anti', 'SELECT i FROM few WHERE NOT EXISTS (SELECT FROM t WHERE k = key AND live)'),
	('in', 'SELECT id, note FROM t WHERE k IN (SELECT key FROM few)'),
	('values', $$SELECT v, note FROM (VALUES ('k5'), ('k5'), (NULL), ('bee'), ('no')) w (v) LEFT JOIN t ON k = v$$),
	('other type', 'SELECT i, k FROM few JOIN t ON n = m'),
	('numeric', 'SELECT i, k FROM few JOIN t ON n = m + i / 200 * 0.5'),
	('two columns', 'SELECT i, k FROM few JOIN t ON n = m AND note = tag'),
	('and a range', 'SELECT i, k FROM few JOIN t ON n = m AND note > tag'),
	('and a list', $$SELECT i, k FROM few JOIN t ON n = m AND note IN ('x1', 'x2', 'x3')$$),
	('expression', 'SELECT i, note FROM few JOIN t ON upper(k) = upper(key) WHERE live'),
	('twice', 'SELECT i, b.k FROM few JOIN t a ON a.k = key LEFT JOIN t b ON b.n = a.n + 1 WHERE i < 50'),
	('gated', 'SELECT i, note FROM few LEFT JOIN (SELECT * FROM t WHERE now() IS NULL) x ON k = key'),
	('limit', 'SELECT count(note) FROM (SELECT note FROM o JOIN t ON k = key LIMIT 7) x'),
	('rescanned', 'SELECT (SELECT sum(id) FROM few JOIN t ON k = key WHERE i > g * 90 AND live) FROM generate_series(0, 4) g'),
	('inner rescanned', 'SELECT (SELECT sum(id) FROM few JOIN t ON k = key WHERE note > ''x'' || g) FROM generate_series(0, 4) g'),
	('recursive', $$WITH RECURSIVE r (v, d) AS (VALUES (5, 0), (6, 0) UNION ALL SELECT id, d + 1 FROM r JOIN t ON n = v WHERE d < 3 AND k > '') TABLE r$$),
	('correlated', 'SELECT i, (SELECT note FROM t WHERE k = key) FROM few'),
	('correlated, partial', 'SELECT i, (SELECT note FROM t WHERE upper(k) = upper(key) AND live) FROM few'),
	('lateral', 'SELECT i, c FROM few, LATERAL (SELECT count(k) c FROM t WHERE n IN (m, m + 1) AND note <> tag) x');

SELECT name, joined(statement) FROM shapes;
EXPLAIN (COSTS OFF) SELECT i, note FROM few JOIN t ON k = key;
SELECT batches('SELECT i, note FROM few JOIN t ON k = key');

-- Batches follow work_mem, and a LIMIT keeps the first ones small
CREATE VIEW many AS SELECT * FROM o WHERE i + 0 = i;
SET work_mem = '64kB';
SELECT joined('SELECT i, note FROM many LEFT JOIN t ON k = key'), batches('SELECT i, note FROM many LEFT JOIN t ON k = key');
RESET work_mem;
SELECT batches('SELECT i, note FROM many LEFT JOIN t ON k = key');
SELECT effort('SELECT i, note FROM o JOIN t ON k = key LIMIT 7');

-- Far more keys than expected: the later batches leave the entries alone
SET work_mem = '512kB';
CREATE VIEW all_keys AS SELECT 'k' || i AS key FROM generate_series(1, 5000) i WHERE i + 0 = i;
SELECT joined('SELECT count(note) FROM all_keys JOIN t ON k = key');
SELECT effort('SELECT count(note) FROM all_keys JOIN t ON k = key') ~ 'too many entries';
RESET work_mem;

-- A cursor, and the transaction's own writes
BEGIN;
DECLARE c SCROLL CURSOR FOR SELECT i, note FROM few LEFT JOIN t ON k = key;
FETCH 2 c;
FETCH LAST c;
FETCH BACKWARD 1 c;
SELECT same($$UPDATE t SET k = 'gone' WHERE k = 'k41'$$), same($$UPDATE t SET k = 'k41', note = 'new' WHERE k = 'k42'$$);
SELECT joined('SELECT i, note FROM few JOIN t ON k = key WHERE i < 30');
ROLLBACK;

-- Row security
CREATE ROLE regress_gi_joiner;
GRANT USAGE ON SCHEMA twin TO regress_gi_joiner;
GRANT SELECT ON t, twin.t, few TO regress_gi_joiner;
CREATE USER MAPPING FOR regress_gi_joiner SERVER shard2 OPTIONS (user :'USER', password_required 'false');
CREATE USER MAPPING FOR regress_gi_joiner SERVER shard3 OPTIONS (user :'USER', password_required 'false');
CALL wait_applied();
BEGIN;
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
ALTER TABLE twin.t ENABLE ROW LEVEL SECURITY;
CREATE POLICY p ON t USING (note < 'x4');
CREATE POLICY p ON twin.t USING (note < 'x4');
SET ROLE regress_gi_joiner;
SELECT joined('SELECT i, note FROM few LEFT JOIN t ON k = key');
SELECT joined('SELECT i, note FROM few LEFT JOIN t ON upper(k) = upper(key) AND live');
ROLLBACK;

-- A snapshot that is older than the indexes has every partition asked directly
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT count(*) FROM o;
SELECT elsewhere('REINDEX INDEX public.g'), elsewhere('REINDEX INDEX public.by_n'), elsewhere('REINDEX INDEX public.by_upper');
SELECT effort('SELECT i, note FROM few JOIN t ON k = key');
SELECT name, joined(statement) FROM shapes;

-- However often the scan is repeated, it asks once and then reads once
CREATE FUNCTION scans(statement text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
	before bigint := pg_stat_get_xact_numscans('public.t1'::regclass);
BEGIN
	EXECUTE statement;
	RETURN pg_stat_get_xact_numscans('public.t1'::regclass) - before;
END $$;
SELECT scans('SELECT i, note FROM few JOIN t ON k = key');
SELECT scans('SELECT i, (SELECT note FROM t WHERE k = key) FROM o');
SET LOCAL work_mem = '64kB';
SELECT joined('SELECT i, note FROM many LEFT JOIN t ON k = key'), scans('SELECT i, note FROM many LEFT JOIN t ON k = key');
ROLLBACK;

DROP OWNED BY regress_gi_joiner;
DROP ROLE regress_gi_joiner;
