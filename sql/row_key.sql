-- The row key: how it is chosen, and the B-trees that keep it unique.
CREATE VIEW btrees AS
SELECT regexp_replace(pg_get_indexdef(indexrelid), 'CREATE |INDEX |public\.|USING btree ', '', 'g') AS btree,
	   indisvalid AS valid,
	   EXISTS (SELECT FROM pg_depend WHERE objid = indexrelid AND deptype = 'x') AS ours
FROM pg_index JOIN pg_class c ON c.oid = indexrelid
WHERE relkind = 'i' AND indrelid::regclass::text ~ '^u\d' ORDER BY 1;
CREATE FUNCTION row_key_of(regclass) RETURNS text LANGUAGE sql
RETURN (SELECT label FROM pg_seclabel WHERE objoid = $1 AND provider = 'global_index');

CREATE TABLE u (id int NOT NULL, m int NOT NULL, ref text NOT NULL, k text) PARTITION BY LIST (m);
CREATE TABLE u1 PARTITION OF u FOR VALUES IN (1, 11);
INSERT INTO u VALUES (1, 1, 'a', 'ant');

-- With no primary key, only a unique key on NOT NULL columns is its own row key
CREATE INDEX ON u USING global (id);
SELECT outcome('CREATE UNIQUE INDEX ON u USING global ' || definition)
FROM unnest(ARRAY['(k)', '(id) WHERE m > 0', '((id + 1))']) definition;
CREATE UNIQUE INDEX g ON u USING global (id);
INSERT INTO u VALUES (1, 11, 'b', 'bee');

-- New partitions get a B-tree at any depth, unless they bring one
CREATE TABLE u2 PARTITION OF u FOR VALUES IN (2);
CREATE TABLE u3 (LIKE u) PARTITION BY LIST (m);
CREATE TABLE u30 PARTITION OF u3 FOR VALUES IN (3);
INSERT INTO u3 VALUES (12, 3, 'x', NULL), (12, 3, 'y', NULL);
ALTER TABLE u ATTACH PARTITION u3 FOR VALUES IN (3, 13);
DELETE FROM u3 WHERE ref = 'y';
ALTER TABLE u ATTACH PARTITION u3 FOR VALUES IN (3, 13);
CREATE TABLE u31 PARTITION OF u3 (PRIMARY KEY (id)) DEFAULT;
CREATE TABLE u4 (LIKE u INCLUDING ALL);
ALTER TABLE u ATTACH PARTITION u4 FOR VALUES IN (4);
TABLE btrees;
INSERT INTO u VALUES (1, 2, 'b', 'bee');
INSERT INTO u VALUES (1, 11, 'b', 'bee'), (1, 2, 'b', 'bee'), (2, 2, 'b', 'bee'), (2, 2, 'c', 'cat')
ON CONFLICT (id) DO NOTHING RETURNING id, m, ref;
INSERT INTO u VALUES (1, 11, 'c', 'cat'), (3, 4, 'c', 'cat') ON CONFLICT DO NOTHING RETURNING id, m, ref;

-- The last B-tree of a partition cannot be dropped, but can be replaced
DROP INDEX u1_g_row_key;
DROP INDEX CONCURRENTLY u1_g_row_key;
ALTER TABLE u31 DROP CONSTRAINT u31_pkey;
ALTER TABLE u31 DROP CONSTRAINT u31_pkey, ADD UNIQUE (id);
ALTER TABLE u2 ADD PRIMARY KEY (id);
CREATE UNIQUE INDEX u30_id ON u30 (id DESC);
DROP INDEX CONCURRENTLY u30_g_row_key;
TABLE btrees;
DROP TABLE u2, u3, u4;

-- Ours stay ours through a rebuild
REINDEX INDEX CONCURRENTLY u1_g_row_key;
ALTER TABLE u ALTER id TYPE bigint;
REINDEX INDEX g;
TABLE btrees;

-- Other indexes share them, and the last to go takes them along
CREATE INDEX by_k ON u USING global (k);
CREATE UNIQUE INDEX CONCURRENTLY by_ref ON u USING global (ref);
SELECT row_key_of('g') AS g, row_key_of('by_k') AS by_k, row_key_of('by_ref') AS by_ref;
DROP INDEX g;
TABLE btrees;
SELECT faults();
DROP INDEX CONCURRENTLY by_k;
TABLE btrees;
ALTER TABLE u DETACH PARTITION u1;
TABLE btrees;
ALTER TABLE u ATTACH PARTITION u1 FOR VALUES IN (1, 11);

-- One that the user has made a constraint of stays
ALTER TABLE u1 ADD CONSTRAINT mine UNIQUE USING INDEX u1_by_ref_row_key;
DROP INDEX by_ref;
TABLE btrees;

-- A unique B-tree on NOT NULL columns serves as a primary key does
CREATE INDEX g ON u USING global (k);
SELECT row_key_of('g');
DROP INDEX g;
ALTER TABLE u1 DROP CONSTRAINT mine;

-- These let two rows share a row key, so they do not count
CREATE UNIQUE INDEX u1_partial ON u1 (id) WHERE m = 1;
CREATE UNIQUE INDEX u1_wider ON u1 (id, k);
ALTER TABLE u1 ADD CONSTRAINT u1_deferred UNIQUE (id) DEFERRABLE;
CREATE INDEX g ON u USING global (k) WITH (row_key = 'id');
SELECT btree FROM btrees WHERE ours;
DROP INDEX g, u1_partial, u1_wider;
ALTER TABLE u1 DROP CONSTRAINT u1_deferred;

-- What a failed concurrent build leaves goes with the index
INSERT INTO u VALUES (1, 11, 'b', 'bee');
CREATE INDEX CONCURRENTLY g ON u USING global (k) WITH (row_key = 'id');
TABLE btrees;
DROP INDEX g;
TABLE btrees;

-- Or is replaced by a second attempt
SELECT (outcome('CREATE UNIQUE INDEX g ON u USING global (id)')).result;
CREATE UNIQUE INDEX CONCURRENTLY g ON u USING global (id);
DELETE FROM u WHERE ref = 'b';
REINDEX INDEX CONCURRENTLY g;
TABLE btrees;
DROP INDEX CONCURRENTLY g;
INSERT INTO u VALUES (1, 11, 'b', 'bee');

-- A dump of version 1.0 has no B-tree.  Then the entries keep the row key unique.
SET check_function_bodies = off;
SELECT set_config('search_path', '', false);
CREATE INDEX g ON ONLY public.u USING global (k) WITH (row_key = 'id', index_partitions = 4);
DELETE FROM public.u WHERE ref = 'b';
CREATE INDEX g ON ONLY public.u USING global (k) WITH (row_key = 'id', index_partitions = 4);
RESET ALL;
TABLE btrees;
SELECT DISTINCT outcome(format('INSERT INTO u VALUES (1, 1, %L, %1$L)', k)) FROM unnest('{ant,bee,cat,dog,eel}'::text[]) k;
INSERT INTO u VALUES (2, 1, 'b', 'bee'), (2, 1, 'c', 'cat');
INSERT INTO u SELECT i, 1, 'r', 'k' || i FROM generate_series(2, 3000) i;
UPDATE u SET id = 3001 - id;
UPDATE u SET id = 7 WHERE id = 8;
SELECT faults();
REINDEX INDEX g;
TABLE btrees;
DROP TABLE u;

-- A shard's B-tree is for the user to make
SELECT on_shard(name, 'DROP TABLE IF EXISTS u; CREATE TABLE u ("Id" int NOT NULL, m int NOT NULL, k text)')
FROM unnest('{shard1,shard2}'::text[]) name;
CREATE TABLE u (id int NOT NULL, m int NOT NULL, k text) PARTITION BY LIST (m);
CREATE FOREIGN TABLE u1 PARTITION OF u FOR VALUES IN (1) SERVER shard1 OPTIONS (table_name 'u');
ALTER FOREIGN TABLE u1 ALTER id OPTIONS (column_name 'Id');
CREATE FOREIGN TABLE u2 (id int OPTIONS (column_name 'Id') NOT NULL, m int NOT NULL, k text)
	SERVER shard2 OPTIONS (table_name 'u');
SELECT on_shard('shard1', 'CREATE UNIQUE INDEX ON u ("Id") WHERE m = 0; ALTER TABLE u ADD UNIQUE ("Id") DEFERRABLE');
CREATE UNIQUE INDEX g ON u USING global (id) WITH (direct_writes = accept);
CREATE INDEX CONCURRENTLY g ON u USING global (k) WITH (row_key = 'id', direct_writes = accept);
SELECT on_shard('shard1', 'DROP TABLE u; CREATE TABLE u ("Id" int NOT NULL, m int NOT NULL, k text);
						   CREATE UNIQUE INDEX backing ON u ("Id")');
CREATE UNIQUE INDEX g ON u USING global (id) WITH (direct_writes = accept);
ALTER TABLE u ATTACH PARTITION u2 FOR VALUES IN (2);
DROP FOREIGN TABLE u2;
INSERT INTO u VALUES (1, 1, 'ant');
SELECT (outcome($$INSERT INTO u VALUES (1, 1, 'bee')$$)).result;
INSERT INTO u VALUES (1, 1, 'bee'), (2, 1, 'bee') ON CONFLICT (id) DO NOTHING RETURNING id;

-- And if it is dropped there, the entries stand in, wherever they are
CREATE PROCEDURE try_duplicates() LANGUAGE plpgsql AS $$
BEGIN
	RAISE NOTICE 'an old row key: %', ARRAY(
		SELECT DISTINCT outcome(format('INSERT INTO u VALUES (1, 1, %L)', k)) FROM unnest('{ant,bee,cat,dog}'::text[]) k);
	RAISE NOTICE 'a new one: %', (outcome($q$INSERT INTO u VALUES (3, 1, 'cat')$q$)).result;
	RAISE NOTICE 'and again: %', (outcome($q$INSERT INTO u VALUES (3, 1, 'dog')$q$)).result;
	DELETE FROM u WHERE id = 3;
END $$;
SELECT on_shard('shard1', 'DROP INDEX backing');
CALL try_duplicates();
SELECT on_shard('shard1', 'CREATE UNIQUE INDEX backing ON u ("Id")');
CREATE INDEX g2 ON u USING global (k) WITH (servers = 'shard2, shard3', index_partitions = 4, direct_writes = accept);
DROP INDEX g;
CALL wait_ready();
SELECT on_shard('shard1', 'DROP INDEX backing');
CALL try_duplicates();

-- The entry of a row that a direct write has deleted is in nobody's way
SELECT on_shard('shard1', 'DELETE FROM u WHERE "Id" = 2');
INSERT INTO u VALUES (2, 1, 'bee');
REINDEX INDEX g2;
CALL wait_applied();
SELECT faults();

DROP TABLE u;
SELECT on_shard(name, 'DROP TABLE u') FROM unnest('{shard1,shard2}'::text[]) name;
DROP VIEW btrees;
DROP ROUTINE row_key_of, try_duplicates;
