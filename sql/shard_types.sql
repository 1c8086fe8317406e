--
-- A row key's type and operators may be in another schema on the shard.
--
SELECT on_shard('shard1', $$
	CREATE SCHEMA "Else where";
	CREATE EXTENSION citext SCHEMA "Else where";
	CREATE DOMAIN "Else where".handle AS "Else where".citext;
	CREATE TYPE "Else where".pair AS (a int, b int);
	CREATE TABLE one (s int, id "Else where".citext PRIMARY KEY, k text, n int);
	CREATE TABLE two (s int, id "Else where".handle, p "Else where".pair, k text, n int, PRIMARY KEY (id, p))$$);

CREATE EXTENSION citext;
CREATE DOMAIN handle AS citext;
CREATE TYPE pair AS (a int, b int);
CREATE TABLE one (s int, id citext, k text, n int) PARTITION BY LIST (s);
CREATE FOREIGN TABLE one1 PARTITION OF one FOR VALUES IN (1) SERVER shard1 OPTIONS (table_name 'one');
CREATE TABLE two (s int, id handle, p pair, k text, n int) PARTITION BY LIST (s);
CREATE FOREIGN TABLE two1 PARTITION OF two FOR VALUES IN (1) SERVER shard1 OPTIONS (table_name 'two');
INSERT INTO one VALUES (1, 'Ann', 'a', 1), (1, 'Bob', 'b', 2);
INSERT INTO two VALUES (1, 'Ann', (1, 2), 'a', 1), (1, 'Bob', (3, 4), 'b', 2);
CREATE UNIQUE INDEX one_k ON one USING global (k) WITH (direct_writes = accept);
CREATE UNIQUE INDEX two_k ON two USING global (k) WITH (direct_writes = accept);
CALL wait_ready();

-- One row and several, by a fast read and over postgres_fdw's connection
EXPLAIN (COSTS OFF) SELECT * FROM one WHERE k IN ('a', 'b');
SELECT * FROM one WHERE k = 'a';
SELECT * FROM one WHERE k IN ('a', 'b') ORDER BY n;
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT * FROM two WHERE k = 'a';
SELECT * FROM two WHERE k IN ('a', 'b') ORDER BY n;
COMMIT;

-- Writers and the worker
UPDATE two SET k = 'c' WHERE k = 'a';
INSERT INTO one VALUES (1, 'Cy', 'b', 3);
SELECT on_shard('shard1', $$UPDATE one SET k = k || k; UPDATE two SET k = k || k$$);
CALL wait_applied();
SELECT * FROM one WHERE k = 'aa';
SELECT * FROM two WHERE k = 'cc';

-- They can move while sessions are open
SELECT on_shard('shard1', 'ALTER SCHEMA "Else where" RENAME TO moved');
SELECT * FROM one WHERE k = 'aa';
SELECT faults();

-- The labels of a shard's enum are the values of a column that is text here
SELECT on_shard('shard1', $$
	CREATE TYPE animal AS ENUM ('ant', 'bee');
	CREATE TABLE three (s int, id int PRIMARY KEY, k animal);
	INSERT INTO three VALUES (1, 1, 'ant')$$);
CREATE TABLE three (s int, id int, k text) PARTITION BY LIST (s);
CREATE FOREIGN TABLE three1 PARTITION OF three FOR VALUES IN (1) SERVER shard1 OPTIONS (table_name 'three');
CREATE INDEX three_k ON three USING global (k) WITH (direct_writes = accept);
CALL wait_applied();
SELECT on_shard('shard1', $$ALTER TYPE animal RENAME VALUE 'ant' TO 'asp'$$);
CALL wait_until($$EXISTS (SELECT FROM global_index.locate('three_k', 'asp'))$$);

-- A row key is compared as the shard's type, as postgres_fdw would have it
SELECT on_shard('shard1', $$CREATE TABLE four (s int, id char(4) PRIMARY KEY, k int); INSERT INTO four VALUES (1, 'a', 1)$$);
CREATE TABLE four (s int, id varchar(10), k int) PARTITION BY LIST (s);
CREATE FOREIGN TABLE four1 PARTITION OF four FOR VALUES IN (1) SERVER shard1 OPTIONS (table_name 'four');
CREATE INDEX four_k ON four USING global (k) WITH (direct_writes = accept);
SELECT k FROM four WHERE s = 1 AND id = 'a   ';
