-- Shards move, and columns, tables, servers and owners change their names.
CALL make_t('mixed');
CREATE UNIQUE INDEX g ON t USING global (k) WITH (direct_writes = accept, index_partitions = 2, hash_columns = 'k');
CREATE VIEW members AS
SELECT partition_name, server_name, state, owner_epoch
FROM global_index.watermarks WHERE index_name = 'g' ORDER BY 1;
CREATE VIEW options AS SELECT reloptions FROM pg_class WHERE relname = 'g';

-- A move by the foreign table's options.  The new table has other rows.
SELECT on_shard('shard2', $$CREATE TABLE x.moved (LIKE t INCLUDING ALL);
							INSERT INTO x.moved VALUES (2, 4, 'dog')$$);
CALL wait_ready();
BEGIN;
ALTER FOREIGN TABLE t2 OPTIONS (ADD schema_name 'x', SET table_name 'moved');
TABLE members;
SELECT id FROM t WHERE k IN ('bee', 'dog');
SELECT contacted($$SELECT * FROM t WHERE k = 'ant'$$);
COMMIT;
CALL wait_ready();
TABLE members;
SELECT contacted($$SELECT * FROM t WHERE k = 'bee'$$);
SELECT row_key, owner_epoch FROM global_index.locate('g', 'dog');
INSERT INTO t VALUES (1, 5, 'dog');
CALL wait_until($$NOT EXISTS (SELECT FROM ask_shard('shard2',
	'SELECT tgname FROM pg_trigger WHERE tgrelid = ''t''::regclass'))$$);

-- A move by ALTER SERVER.  Other options of a server move nothing.
SELECT on_shard('shard1', $$CREATE TABLE t (s int, id int, k text, n int, note text, live bool,
											PRIMARY KEY (s, id));
							INSERT INTO t VALUES (3, 3, 'cat'), (3, 6, 'eel')$$);
ALTER SERVER shard2 OPTIONS (ADD fetch_size '500');
ALTER SERVER shard3 OPTIONS (SET dbname 'regress_shard_shard1');
SELECT id FROM t WHERE k = 'eel';
CALL wait_ready();
TABLE members;
INSERT INTO t VALUES (1, 5, 'eel');

-- A move by DETACH and ATTACH, onto another server
ALTER TABLE t DETACH PARTITION t3 CONCURRENTLY;
DROP FOREIGN TABLE t3;
SELECT id FROM t WHERE k = 'eel';
CREATE FOREIGN TABLE t3 (s int NOT NULL, id int NOT NULL, k text, n int, note text, live bool)
	SERVER shard1 OPTIONS (table_name 't');
ALTER TABLE t ATTACH PARTITION t3 FOR VALUES IN (3);
CALL wait_ready();
TABLE members;
SELECT contacted($$SELECT * FROM t WHERE k = 'eel'$$);

-- A partition may be created before its remote table
CREATE FOREIGN TABLE t4 PARTITION OF t FOR VALUES IN (4) SERVER shard2;
CALL wait_until($$SELECT last_error IS NOT NULL FROM global_index.watermarks WHERE partition_name = 't4'$$);
SELECT state, last_error FROM global_index.watermarks WHERE partition_name = 't4';
SELECT on_shard('shard2', $$CREATE TABLE t4 (LIKE t INCLUDING ALL); INSERT INTO t4 VALUES (4, 7, 'fox')$$);
INSERT INTO t VALUES (1, 5, 'fox');
CALL wait_ready();
SELECT contacted($$SELECT * FROM t WHERE k = 'fox'$$);

-- Without table_name, a foreign table's own name says where it points
SELECT on_shard('shard2', 'ALTER TABLE t4 RENAME TO four');
ALTER FOREIGN TABLE t4 RENAME TO four;
INSERT INTO t VALUES (4, 8, 'gnu');
CALL wait_ready();
SELECT id FROM t WHERE k IN ('fox', 'gnu') ORDER BY id;
SELECT faults();
DROP FOREIGN TABLE four;

-- Options follow a column's name.  With column_name, the shards keep the old one.
BEGIN;
ALTER FOREIGN TABLE t2 ALTER k OPTIONS (column_name 'k'), ALTER id OPTIONS (column_name 'id');
ALTER FOREIGN TABLE t3 ALTER k OPTIONS (column_name 'k'), ALTER id OPTIONS (column_name 'id');
ALTER TABLE t RENAME k TO "Key";
ALTER TABLE t RENAME id TO "row, id";
COMMIT;
TABLE options;
TABLE members;
INSERT INTO t VALUES (3, 9, 'dog');

-- A shard stays writable when an indexed column is renamed there
SELECT on_shard('shard1', $$ALTER TABLE t RENAME k TO "Key"; INSERT INTO t VALUES (3, 9, 'hen')$$);
ALTER FOREIGN TABLE t3 ALTER "Key" OPTIONS (DROP column_name);
CALL wait_ready();
SELECT s FROM t WHERE "Key" = 'hen';
INSERT INTO t VALUES (1, 9, 'hen');

-- A rewrite on a shard logs no rows, and is noticed
SELECT on_shard('shard1', 'ALTER TABLE t ALTER "Key" TYPE text USING upper("Key")');
CALL wait_applied();
SELECT s, "Key" FROM t WHERE "Key" IN ('hen', 'HEN');
SELECT faults();

-- The table may be renamed and moved
ALTER TABLE t RENAME TO renamed;
ALTER TABLE renamed SET SCHEMA x;
ALTER TABLE t1 SET SCHEMA x;
INSERT INTO x.renamed VALUES (1, 9, 'dog');
SELECT contacted($$SELECT * FROM x.renamed WHERE "Key" = 'dog'$$);
ALTER TABLE x.renamed SET SCHEMA public;
ALTER TABLE renamed RENAME TO t;

-- A new owner needs user mappings
CREATE ROLE regress_gi_first SUPERUSER;
CREATE ROLE regress_gi_second;
ALTER TABLE t OWNER TO regress_gi_first;
CREATE USER MAPPING FOR regress_gi_first SERVER shard1 OPTIONS (user :'USER');
CREATE USER MAPPING FOR regress_gi_first SERVER shard2 OPTIONS (user :'USER');
ALTER TABLE t OWNER TO regress_gi_first;
SELECT relowner::regrole FROM pg_class WHERE relname = 'g';
REASSIGN OWNED BY regress_gi_first TO regress_gi_second;
SELECT on_shard('shard2', $$INSERT INTO x.moved VALUES (2, 10, 'ibis')$$);
CALL wait_applied();
SELECT s FROM t WHERE "Key" = 'ibis';
ALTER TABLE t OWNER TO CURRENT_USER;

-- Options follow a server's name, and keep it from being dropped
DROP TABLE x.t1;
CREATE INDEX remote ON t USING global (n) WITH (servers = 'shard3');
ALTER SERVER shard3 RENAME TO "Index Server";
SELECT reloptions FROM pg_class WHERE relname = 'remote';
INSERT INTO t VALUES (2, 11, 'jay', 11);
SELECT faults();
CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
DROP USER MAPPING FOR CURRENT_USER SERVER "Index Server";
DROP SERVER "Index Server";
DROP SERVER "Index Server" CASCADE;

-- The same goes for a column of the row key
ALTER TABLE t DROP "row, id";
ALTER TABLE t DROP "row, id" CASCADE;
SELECT count(*) FROM global_index.indexes;

-- A split key follows the name of an enum's value
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TABLE people (id int PRIMARY KEY, m mood) PARTITION BY RANGE (id);
CREATE TABLE people1 PARTITION OF people DEFAULT;
CREATE INDEX g ON people USING global (m) WITH (index_partitions = 4);
INSERT INTO people SELECT generate_series(1, 20), 'sad';
SELECT FROM global_index.split_key('g', '["sad"]', 3);
ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
SELECT keys FROM global_index.list_splits();
SELECT count(*) FROM global_index.lookup(NULL::people, 'g', 'blue');
DROP TYPE mood CASCADE;
SELECT count(*) FROM global_index.indexes;
