-- PRIMARY KEY, UNIQUE and unique indexes that only a global index can keep

CREATE VIEW keys AS
SELECT c.relname AS index, amname, indisprimary AS pk, indisunique AS uq, indisvalid AS valid,
       pg_get_constraintdef(k.oid) AS definition
FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam
     LEFT JOIN pg_constraint k ON conindid = indexrelid AND contype IN ('p', 'u')
WHERE c.relnamespace = 'public'::regnamespace
ORDER BY 1;
CREATE FUNCTION label(regclass) RETURNS text
RETURN (SELECT label FROM pg_seclabel WHERE objoid = $1 AND provider = 'global_index');

--
-- CREATE TABLE
--

CREATE TABLE o (id bigint PRIMARY KEY, ref text UNIQUE, m int NOT NULL, n int, UNIQUE (n, m))
    PARTITION BY LIST (m);
CREATE TABLE o1 PARTITION OF o FOR VALUES IN (1);
CREATE TABLE o2 PARTITION OF o FOR VALUES IN (2);
TABLE keys;
SELECT indexdef FROM pg_indexes WHERE tablename = 'o' ORDER BY 1;
SELECT constraint_name, constraint_type, column_name
FROM information_schema.table_constraints JOIN information_schema.key_column_usage c USING (constraint_name)
WHERE c.table_name = 'o' ORDER BY 1, 3;
\d o
SELECT label('o');

INSERT INTO o VALUES (1, 'a', 1), (2, 'b', 2), (3, NULL, 1), (4, NULL, 2);
INSERT INTO o VALUES (1, 'x', 2);
INSERT INTO o VALUES (9, 'a', 2);
INSERT INTO o VALUES (NULL, 'x', 2);
INSERT INTO o VALUES (9, 'a', 2) ON CONFLICT (ref) DO NOTHING;
SELECT id, ref, count(*) FROM o GROUP BY id ORDER BY id;

--
-- Partitions come and go, at any depth
--

CREATE TABLE o3 PARTITION OF o FOR VALUES IN (3) PARTITION BY HASH (n);
CREATE TABLE o30 PARTITION OF o3 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
CREATE TABLE o4 (id bigint NOT NULL, ref text, m int NOT NULL, n int);
INSERT INTO o4 VALUES (1, 'd', 4);
ALTER TABLE o ATTACH PARTITION o4 FOR VALUES IN (4);
UPDATE o4 SET id = 5;
ALTER TABLE o ATTACH PARTITION o4 FOR VALUES IN (4);
INSERT INTO o VALUES (5, 'x', 3);
ALTER TABLE o DETACH PARTITION o4;
INSERT INTO o VALUES (5, 'd', 3);
SELECT * FROM keys WHERE index ~ '^o(_|30|4)';
DROP TABLE o3, o4;

-- The copies that LIKE makes go when their table is attached
CREATE INDEX o_n ON o USING global (n);
CREATE TABLE o5 (LIKE o INCLUDING ALL);
CREATE INDEX o5_own ON o5 (ref);
CREATE TABLE o6 (LIKE o INCLUDING ALL) PARTITION BY LIST (m);
CREATE TABLE o60 PARTITION OF o6 DEFAULT;
SELECT * FROM keys WHERE index ~ '^o[56]';
ALTER TABLE o ATTACH PARTITION o5 FOR VALUES IN (5);
ALTER TABLE o ATTACH PARTITION o6 FOR VALUES IN (6);
SELECT * FROM keys WHERE index ~ '^o[56]';
INSERT INTO o VALUES (6, 'a', 6);
DROP TABLE o5, o6;
DROP INDEX o_n;

-- A key of core's stands in the way of a shard
SELECT on_shard('shard1', 'CREATE TABLE o7 (id bigint PRIMARY KEY, ref text, m int, n int)');
CREATE FOREIGN TABLE o7 PARTITION OF o FOR VALUES IN (7) SERVER shard1;
BEGIN;
ALTER TABLE o DROP CONSTRAINT o_n_m_key;
CREATE FOREIGN TABLE o7 PARTITION OF o FOR VALUES IN (7) SERVER shard1;
ALTER TABLE o ADD UNIQUE (n, m);
COMMIT;
ALTER TABLE o DETACH PARTITION o7;
ALTER TABLE o ATTACH PARTITION o7 FOR VALUES IN (7);
INSERT INTO o VALUES (1, 'x', 7);
INSERT INTO o VALUES (7, 'g', 7);
TABLE keys;

-- Plans count on a primary key, so the shards have to protect it
ALTER INDEX o_pkey SET (direct_writes = accept);
ALTER INDEX o_ref_key SET (direct_writes = accept);
ALTER INDEX o_ref_key SET (mode = async);
DROP FOREIGN TABLE o7;

-- No plan counts on another key, which a direct write can break
SELECT on_shard('shard1', 'CREATE TABLE loose1 (id int PRIMARY KEY, k int, n int)');
CREATE TABLE loose (id int, k int NOT NULL, n int) PARTITION BY LIST (id);
CREATE FOREIGN TABLE loose1 PARTITION OF loose DEFAULT SERVER shard1;
ALTER TABLE loose ADD UNIQUE (k) WITH (direct_writes = accept);
SELECT on_shard('shard1', 'INSERT INTO loose1 VALUES (1, 1, 1), (2, 1, 2)');
CALL wait_applied();
SELECT k, n FROM loose GROUP BY k, n ORDER BY n;
SELECT o.id FROM o LEFT JOIN loose ON k = o.id WHERE o.ref = 'a';
DROP TABLE loose;

-- An error in between leaves the keys as they were
DO $$ BEGIN
    CREATE TABLE o8 PARTITION OF o (PRIMARY KEY (nothing)) FOR VALUES IN (8);
EXCEPTION WHEN undefined_column THEN END $$;
DO $$ BEGIN
    CREATE TABLE o8 PARTITION OF o (CHECK (nothing)) FOR VALUES IN (8);
EXCEPTION WHEN undefined_column THEN END $$;
SELECT * FROM keys WHERE index ~ '^o_';

--
-- Rename, comment, drop
--

ALTER TABLE o RENAME CONSTRAINT o_ref_key TO "By ""ref""";
ALTER INDEX o_pkey RENAME TO o_id;
ALTER TABLE o RENAME id TO "Id";
COMMENT ON CONSTRAINT o_id ON o IS 'the number';
SELECT label('o');
SECURITY LABEL FOR global_index ON TABLE o IS NULL;
INSERT INTO o VALUES (9, 'a', 2);
DROP INDEX o_id;
DROP INDEX CONCURRENTLY o_id;
ALTER TABLE o1 DROP CONSTRAINT o1_pkey;
ALTER TABLE o ALTER "Id" DROP NOT NULL;

-- The partitions' B-trees stay for as long as they back a row key
ALTER TABLE o DROP CONSTRAINT o_n_m_key, DROP CONSTRAINT o_id;
TABLE keys;
ALTER TABLE o DROP CONSTRAINT "By ""ref""";
TABLE keys;
SELECT label('o');

--
-- ALTER TABLE
--

ALTER TABLE o ADD UNIQUE (ref), ADD PRIMARY KEY ("Id") INCLUDE (n), ADD COLUMN code int UNIQUE;
ALTER TABLE o ADD COLUMN IF NOT EXISTS code int UNIQUE;
TABLE keys;
ALTER TABLE o ADD PRIMARY KEY (ref);
ALTER TABLE o ADD PRIMARY KEY ("Id");
ALTER TABLE o ADD UNIQUE NULLS NOT DISTINCT (ref);
ALTER TABLE o ADD UNIQUE (n, n);
ALTER TABLE o ADD UNIQUE (nothing);
ALTER TABLE o ADD UNIQUE (n) DEFERRABLE;
ALTER TABLE o ADD COLUMN later int UNIQUE INITIALLY DEFERRED;
CREATE TABLE d (id int PRIMARY KEY DEFERRABLE, m int) PARTITION BY LIST (m);
ALTER TABLE o DROP COLUMN code, DROP CONSTRAINT o_ref_key;
ALTER TABLE o DROP CONSTRAINT o_pkey, ADD COLUMN serial serial PRIMARY KEY;
TABLE keys;
ALTER TABLE o DROP COLUMN serial;
TABLE keys;

-- One statement can replace a global primary key by one of PostgreSQL's own
CREATE TABLE rekeyed (id int PRIMARY KEY, day int NOT NULL, ref text) PARTITION BY LIST (day);
CREATE TABLE rekeyed1 PARTITION OF rekeyed DEFAULT;
BEGIN;
ALTER TABLE rekeyed ADD PRIMARY KEY (id, day), DROP CONSTRAINT rekeyed_pkey;
SELECT * FROM keys WHERE index LIKE 'rekeyed%';
ROLLBACK;
ALTER TABLE rekeyed DROP CONSTRAINT rekeyed_pkey, ADD UNIQUE (ref), ADD PRIMARY KEY (id, day);
SELECT * FROM keys WHERE index LIKE 'rekeyed%';
DROP TABLE rekeyed;

-- Event triggers see one command, and the key that it made
CREATE FUNCTION report() RETURNS event_trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE NOTICE '% %', tg_tag, (SELECT array_agg(pg_get_indexdef(objid)) FROM pg_event_trigger_ddl_commands());
END $$;
CREATE EVENT TRIGGER report ON ddl_command_end EXECUTE FUNCTION report();
ALTER TABLE o ADD CONSTRAINT once UNIQUE ("Id");
DROP EVENT TRIGGER report;
ALTER TABLE o DROP CONSTRAINT once;

--
-- Unique indexes, and USING INDEX
--

CREATE UNIQUE INDEX CONCURRENTLY by_id ON o ("Id");
CREATE UNIQUE INDEX by_lower ON o (lower(ref), m) WHERE n IS NULL;
CREATE UNIQUE INDEX by_upper ON o (upper(ref));
CREATE UNIQUE INDEX by_c ON o (ref COLLATE "POSIX");
CREATE INDEX by_n ON o USING global (n);
SELECT indexdef FROM pg_indexes WHERE tablename = 'o' ORDER BY 1;
ALTER TABLE o ADD UNIQUE USING INDEX by_upper;
ALTER TABLE o ADD UNIQUE USING INDEX by_c;
ALTER TABLE o ADD UNIQUE USING INDEX by_n;
DROP INDEX by_lower, by_upper, by_c, by_n;
SELECT relfilenode AS before FROM pg_class WHERE relname = 'o1_by_id_row_key' \gset
ALTER TABLE o ADD CONSTRAINT o_pkey PRIMARY KEY USING INDEX by_id;
SELECT relfilenode = :before AS not_built_again FROM pg_class WHERE relname = 'o1_pkey';
ALTER TABLE o ADD UNIQUE USING INDEX o_pkey;
TABLE keys;
SELECT label('o');

-- It is the partition key at every level that counts
CREATE TABLE deep (a int NOT NULL, b int NOT NULL) PARTITION BY LIST (a);
CREATE TABLE deep1 PARTITION OF deep DEFAULT PARTITION BY HASH (b);
ALTER TABLE deep ADD UNIQUE (a, b), ADD UNIQUE (a);
ALTER TABLE ONLY deep ADD CONSTRAINT stuck UNIQUE (a);
ALTER TABLE deep1 ADD UNIQUE (a);
SELECT * FROM keys WHERE index ~ '^deep_|stuck';
DROP TABLE deep;

--
-- Changes of type
--

ALTER TABLE o ALTER ref TYPE varchar(5), ADD UNIQUE (ref);
COMMENT ON CONSTRAINT o_pkey ON o IS 'the number';
ALTER TABLE o REPLICA IDENTITY USING INDEX o_pkey;
CREATE VIEW stores AS SELECT indexrelid::regclass::text AS index, id FROM global_index.store;
CREATE TABLE old_stores AS TABLE stores;
CREATE VIEW rebuilt AS SELECT index FROM (TABLE stores EXCEPT TABLE old_stores) s ORDER BY 1;

ALTER TABLE o ALTER ref TYPE varchar(10);
INSERT INTO o VALUES (10, 'abcdefghij', 1);
ALTER TABLE o ALTER ref TYPE text USING ref::text;
TABLE rebuilt;
SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 'o_ref_key'::regclass;
INSERT INTO o VALUES (11, 'abcdefghij', 2);
ALTER TABLE o ALTER ref TYPE text USING upper(ref);
TABLE rebuilt;
ALTER TABLE o ALTER "Id" TYPE int USING "Id" % 2 + m * 0;
ALTER TABLE o ALTER "Id" TYPE int;
TABLE rebuilt;
TABLE keys;
SELECT obj_description(k.oid, 'pg_constraint'), indisreplident
FROM pg_constraint k JOIN pg_index ON indexrelid = conindid WHERE conname = 'o_pkey';
INSERT INTO o VALUES (1, 'x', 2);
INSERT INTO o VALUES (11, 'A', 2);

-- What was spared still goes with its column
ALTER TABLE o ALTER ref TYPE varchar;
ALTER TABLE o DROP COLUMN ref;
ALTER TABLE o ALTER "Id" TYPE bigint, DROP CONSTRAINT o_pkey;
TABLE keys;
SELECT label('o');

--
-- Without partitions, a B-tree means the same
--

CREATE TABLE plain (a int, b text);
CREATE UNIQUE INDEX CONCURRENTLY ON plain USING global (a) WITH (index_partitions = 4);
CREATE INDEX ON plain USING global (b text_pattern_ops) WITH ("unique" = true);
CREATE INDEX ON plain USING global (b) WITH (nonsense = 1);
SELECT indexdef FROM pg_indexes WHERE tablename = 'plain' ORDER BY 1;
CREATE TABLE heir () INHERITS (plain);
CREATE INDEX ON plain USING global (b);

SELECT faults();

-- Keys go with the extension
ALTER TABLE o ADD PRIMARY KEY ("Id");
SET client_min_messages = warning;
DROP VIEW rebuilt, stores;
DROP EXTENSION global_index CASCADE;
SELECT * FROM keys WHERE index ~ '^o';
SELECT label('o');
