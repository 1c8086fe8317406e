-- Which conditions are routed.  Each answer reads: route | shards | rows.
\set ECHO none
\i test/lib/queries.sql
\set ECHO all

CALL make_t('foreign');
SELECT same($$INSERT INTO t VALUES (1, 4, NULL, NULL, 'd', true), (2, 5, 'bed', 20, 'e', false), (3, 6, 'b%', 31, 'f', true)$$);
SELECT same('CREATE UNIQUE INDEX by_k ON t USING global (k)');
SELECT same('CREATE INDEX by_n ON t USING global (n, live)');
CALL wait_ready();

-- Equality, lists and nulls
SELECT try($$SELECT note FROM t WHERE k = 'bee'$$);
SELECT try($$SELECT note FROM t WHERE 'cat' = k$$);
SELECT try($$SELECT note FROM t WHERE k = 'nobody'$$);
SELECT try($$SELECT note FROM t WHERE k IN ('cat', 'ant', 'cat', NULL)$$);
SELECT try($$SELECT note FROM t WHERE k = ANY ('{}'::text[])$$);
SELECT try($$SELECT note FROM t WHERE k IS NULL$$);
SELECT try($$SELECT note FROM t WHERE k = 'bee' OR k IS NULL$$);
SELECT try($$SELECT note FROM t WHERE k = 'bee' AND note <> 'b'$$);
SELECT try($$SELECT note FROM t WHERE k = (SELECT 'c' || 'at')$$);
SELECT try($$SELECT note FROM t WHERE k = substr(now()::text, 1, 0) || 'ant'$$);

-- Ranges, also those that overlap or are empty
SELECT try($$SELECT note FROM t WHERE n > 20$$);
SELECT try($$SELECT note FROM t WHERE n BETWEEN 11 AND 29$$);
SELECT try($$SELECT note FROM t WHERE n > 20 AND n < 20$$);
SELECT try($$SELECT note FROM t WHERE n >= 30 OR n > 25 OR n = 31$$);
SELECT try($$SELECT note FROM t WHERE n = 20 AND NOT live$$);
SELECT try($$SELECT note FROM t WHERE (n = 20 AND live) OR (n = 30 AND NOT live)$$);
SELECT try($$SELECT note FROM t WHERE (n, live) > (30, false)$$);
SELECT try($$SELECT note FROM t WHERE (n, live) <= (20, false)$$);

-- Prefixes
SELECT try($$SELECT note FROM t WHERE k LIKE 'be%'$$);
SELECT try($$SELECT note FROM t WHERE k LIKE 'b\%'$$);
SELECT try($$SELECT note FROM t WHERE k LIKE 'b_e'$$);
SELECT try($$SELECT note FROM t WHERE starts_with(k, 'c')$$);

-- Other types
SELECT try($$SELECT note FROM t WHERE n = 30::bigint$$);
SELECT try($$SELECT note FROM t WHERE n = 10::smallint$$);
SELECT try($$SELECT note FROM t WHERE n < 10000000000 AND n > 30$$);
SELECT try($$SELECT note FROM t WHERE n = 30.0$$);
SELECT try($$SELECT note FROM t WHERE n = 30.5$$);
SELECT try($$SELECT note FROM t WHERE n > 30.5 AND n < 'NaN'::numeric$$);
SELECT try($$SELECT note FROM t WHERE n IN (10.0, 20.5, 1e30)$$);
SELECT try($$SELECT note FROM t WHERE n <= 10.9::float8$$);
SELECT try($$SELECT note FROM t WHERE k = 'cat'::varchar$$);
SELECT try($$SELECT note FROM t WHERE k = 'cat'::name$$);

-- What the index cannot narrow
SELECT try($$SELECT note FROM t WHERE k <> 'bee'$$);
SELECT try($$SELECT note FROM t WHERE k = 'bee' OR note = 'a'$$);
SELECT try($$SELECT note FROM t WHERE live$$);
SELECT try($$SELECT note FROM t WHERE k = note$$);
SELECT route($$SELECT ctid FROM t WHERE k = 'bee'$$);

-- The shard key leaves only its own partition to be asked
SELECT try($$SELECT note FROM t WHERE s = 2 AND k = 'bee'$$);
SELECT try($$SELECT t.note FROM t JOIN (VALUES (2)) v (s) USING (s) WHERE k = 'bee'$$);

-- Whole rows, and the partition that they came from
SELECT try($$SELECT t::text FROM t WHERE k = 'bee'$$);
SELECT tableoid::regclass, * FROM t WHERE k IN ('ant', 'cat');

-- Covering reads
SELECT try($$SELECT s, id, k FROM t WHERE k = 'bee'$$);
SELECT try($$SELECT count(*) FROM t WHERE n = 20$$);
SELECT try($$SELECT id FROM t WHERE n >= 20 AND id % 2 = 0$$);
SELECT try($$SELECT id FROM t WHERE n = 20 AND id IN (SELECT generate_series(1, 3)) IS TRUE$$);

-- An entry is not put to a test that an earlier condition would have spared it
SELECT try($$SELECT id FROM t WHERE n = 20 AND note = 'b' AND 10 / (5 - id) > 0$$);

-- Expressions and predicates
SELECT same('DROP INDEX by_k, by_n');
SELECT same('CREATE INDEX by_upper ON t USING global (upper(k)) INCLUDE (n) WHERE live');
SELECT same($$CREATE INDEX by_note ON t USING global (n, note) WHERE note = 'b'$$);
CALL wait_ready();
SELECT try($$SELECT note FROM t WHERE upper(k) = 'BEE' AND live$$);
SELECT try($$SELECT n FROM t WHERE upper(k) LIKE 'B_E' AND live$$);
SELECT try($$SELECT n FROM t WHERE upper(k) = 'BED'$$);
SELECT try($$SELECT count(*) FROM t WHERE live$$);

-- A parameter decides whether the index has the rows
SET plan_cache_mode = force_generic_plan;
PREPARE q (int, text) AS SELECT id, k FROM t WHERE n = $1 AND note = $2;
SELECT effort($$EXECUTE q(20, 'b')$$), outcome($$EXECUTE q(20, 'b')$$);
SELECT effort($$EXECUTE q(20, 'e')$$), outcome($$EXECUTE q(20, 'e')$$);
SELECT effort($$EXECUTE q(NULL, 'e')$$), outcome($$EXECUTE q(NULL, 'e')$$);
RESET plan_cache_mode;

-- Keys of other types, on local partitions whose columns are in another order
CREATE DOMAIN label AS varchar(8) NOT NULL;
CREATE TABLE u (s int, id int NOT NULL, v label, c char(4), d date) PARTITION BY LIST (s);
CREATE TABLE u1 PARTITION OF u (PRIMARY KEY (id)) FOR VALUES IN (1);
CREATE TABLE u2 (d date, c char(4), junk int, v label, id int PRIMARY KEY, s int);
ALTER TABLE u2 DROP junk;
ALTER TABLE u ATTACH PARTITION u2 FOR VALUES IN (2);
CREATE TABLE twin.u (LIKE u);
SELECT same($$INSERT INTO u VALUES (1, 1, 'x', 'ab', '2020-01-01'), (2, 1, 'y', 'ab c', '2020-01-02'),
								   (2, 2, 'xy', 'b', '2020-01-03')$$);
SELECT same('CREATE INDEX by_v ON u USING global (v)');
SELECT same('CREATE INDEX by_c ON u USING global (c DESC)');
SELECT same('CREATE INDEX by_d ON u USING global (d)');
SELECT try($$SELECT s, id, c FROM u WHERE v = 'y'::text$$);
SELECT try($$SELECT v FROM u WHERE v LIKE 'x%'$$);
SELECT try($$SELECT v FROM u WHERE c = 'ab  '$$);
SELECT try($$SELECT v FROM u WHERE c LIKE 'ab %'$$);
SELECT try($$SELECT v FROM u WHERE d > timestamp '2020-01-02 12:00' OR d = date '2020-01-01'$$);
