--
-- Foreign keys to a global key whose rows are on shards.
--
SET client_min_messages = warning;
\pset format unaligned
\pset tuples_only on
CALL make_t('mixed');
CREATE FUNCTION each(VARIADIC statements text[]) RETURNS SETOF text LANGUAGE sql
	AS $$SELECT same(statement) FROM unnest(statements) statement$$;
SELECT same($$ALTER TABLE t ADD CONSTRAINT g UNIQUE (k)$$);
CALL wait_ready();

SELECT each(
	$$CREATE TABLE kids AS SELECT unnest('{ant,bee,cat,dog}'::text[]) AS k$$,
	$$ALTER TABLE kids ADD FOREIGN KEY (k) REFERENCES t (k) ON DELETE CASCADE ON UPDATE CASCADE$$,
	$$INSERT INTO t VALUES (2, 4, 'dog'), (3, 5, 'eel'), (3, 6, 'fly')$$,
	$$ALTER TABLE kids ADD FOREIGN KEY (k) REFERENCES t (k) ON DELETE CASCADE ON UPDATE CASCADE$$,
	$$CREATE TABLE later (k text REFERENCES t (k) DEFERRABLE)$$,
	$$INSERT INTO later VALUES ('eel')$$,
	$$INSERT INTO kids VALUES ('gnu')$$,
	$$UPDATE t SET n = 1$$,
	$$UPDATE t SET k = 'cow' WHERE id = 3$$,
	$$DELETE FROM t WHERE k = 'dog'$$,
	$$DELETE FROM t WHERE id = 5$$,
	$$UPDATE t SET k = 'elk' WHERE id = 5$$,
	$$TABLE kids$$);

-- A local row that moves to a shard keeps its children
SELECT each($$UPDATE t SET s = 2, k = 'ape' WHERE s = 1$$, $$TABLE kids$$);

-- So does one that an upsert moves, from anywhere to anywhere
SELECT each(
	$$INSERT INTO t VALUES (1, 9, 'ape') ON CONFLICT (k) DO UPDATE SET s = 3$$,
	$$INSERT INTO t VALUES (1, 9, 'ape') ON CONFLICT (k) DO UPDATE SET s = 1, k = 'asp'$$,
	$$TABLE kids$$,
	$$INSERT INTO t VALUES (1, 9, 'asp') ON CONFLICT (k) DO UPDATE SET s = 2, k = 'ape'$$,
	$$INSERT INTO t VALUES (1, 9, 'eel') ON CONFLICT (k) DO UPDATE SET k = 'elk'$$,
	$$TABLE kids$$);

-- The entries answer a check
CALL wait_applied();
SELECT contacted($$INSERT INTO kids VALUES ('fly')$$);

-- A key may be elsewhere by the time of a deferred check
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
DELETE FROM t WHERE k = 'eel';
INSERT INTO t VALUES (2, 5, 'eel');
COMMIT;
BEGIN;
SET CONSTRAINTS ALL DEFERRED;
DELETE FROM t WHERE k = 'eel';
COMMIT;
SELECT s FROM t WHERE k = 'eel';

-- What a shard deletes by itself counts too, even at its commit
SELECT on_shard('shard3', $$
	CREATE TABLE wanted (k text);
	CREATE FUNCTION hunt() RETURNS trigger LANGUAGE plpgsql
		AS 'BEGIN DELETE FROM public.t WHERE k = NEW.k; RETURN NULL; END';
	CREATE CONSTRAINT TRIGGER hunt AFTER INSERT ON wanted INITIALLY DEFERRED
		FOR EACH ROW EXECUTE FUNCTION hunt()$$);
CREATE FOREIGN TABLE wanted (k text) SERVER shard3;
CALL wait_applied();
INSERT INTO later VALUES ('cow');
INSERT INTO wanted VALUES ('cow');
INSERT INTO wanted VALUES ('fly');
SELECT * FROM kids ORDER BY k;

-- Partitions come and go
ALTER TABLE t DETACH PARTITION t3;
TRUNCATE t3;
DROP FOREIGN TABLE t3;
DELETE FROM later WHERE k = 'cow';
DELETE FROM kids WHERE k = 'cow';
ALTER TABLE t DETACH PARTITION t3;
INSERT INTO kids VALUES ('cow');
ALTER TABLE t ATTACH PARTITION t3 FOR VALUES IN (3);
INSERT INTO kids VALUES ('cow');
DELETE FROM t WHERE id = 3;
SELECT * FROM kids ORDER BY k;
INSERT INTO t VALUES (3, 7, 'gnu');
TRUNCATE t3;
DROP FOREIGN TABLE t3;

-- A shard must tell which keys go
SELECT on_shard('shard2', $$
	CREATE TABLE sizes AS SELECT 1 AS n;
	ALTER TABLE sizes ADD PRIMARY KEY (n);
	ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES sizes$$);
CREATE FOREIGN TABLE sizes (n int) SERVER shard2;
CALL wait_applied();
SELECT (outcome($$TRUNCATE sizes CASCADE$$)).*;
BEGIN;
LOCK t;
SELECT on_shard('shard2', 'ALTER TABLE t DISABLE TRIGGER USER');
SELECT (outcome($$DELETE FROM t WHERE k = 'bee'$$)).*;
COMMIT;

-- What cannot be kept is refused
ALTER INDEX g SET (direct_writes = accept);
ALTER TABLE t ADD FOREIGN KEY (note) REFERENCES t (k);
CREATE TABLE lines (k text REFERENCES t (k)) PARTITION BY LIST (k);
CREATE FOREIGN TABLE far PARTITION OF lines DEFAULT SERVER shard1;
DROP TABLE kids, later, lines;
ALTER INDEX g SET (direct_writes = accept);
CREATE TABLE kids (k text REFERENCES t (k));

-- The entries can be on index servers
CALL make_t('foreign');
SELECT add_shard('entries');
CREATE UNIQUE INDEX g ON t USING global (id) WITH (servers = 'entries');
CREATE UNIQUE INDEX ON twin.t (id);
CALL wait_ready();
SELECT each(
	$$CREATE TABLE kids (id bigint REFERENCES t (id) ON UPDATE CASCADE)$$,
	$$INSERT INTO t VALUES (2, 4)$$,
	$$INSERT INTO kids VALUES (1), (4)$$,
	$$INSERT INTO kids VALUES (5000000000)$$,
	$$UPDATE t SET id = 10 WHERE id = 1$$,
	$$DELETE FROM t WHERE id = 4$$,
	$$TABLE kids$$);
SELECT faults();

-- A migration that makes the key in the same transaction asks no shard for it
CALL make_t('foreign');
BEGIN;
CREATE UNIQUE INDEX g ON t USING global (id);
INSERT INTO t VALUES (2, 4);
CREATE TABLE migrated AS SELECT generate_series(1, 4) AS id;
ALTER TABLE migrated ADD FOREIGN KEY (id) REFERENCES t (id);
SELECT routed_reads, fallbacks FROM global_index.indexes WHERE index_name = 'g';
ROLLBACK;
