-- The advice on unused indexes, shards' B-trees and hot keys, and who may see what of all advice.
CREATE VIEW kinds AS
SELECT kind, index_name, server_name, columns, statement FROM global_index.advice ORDER BY 1, 2, 3, columns COLLATE "C";
CALL make_t('mixed');
SELECT on_shard('shard3', 'ALTER TABLE t RENAME k TO "Key"; ALTER TABLE t ALTER note TYPE varchar; CREATE INDEX ON t (lower(note), id)');
ALTER FOREIGN TABLE t3 ALTER k OPTIONS (column_name 'Key');
CREATE UNIQUE INDEX by_k ON t USING global (k);
CREATE INDEX "By Note" ON t USING global (lower(note), n DESC);
CALL wait_ready();
TABLE kinds;

-- A shard's B-tree is recognised also where the shard prints its key on several lines
CREATE INDEX by_case ON t USING global ((CASE WHEN live THEN n ELSE 0 END));
SELECT on_shard(server_name, statement) FROM kinds WHERE kind = 'missing_btree' AND index_name::text = 'by_case';
SELECT count(*) FROM kinds WHERE kind = 'missing_btree' AND index_name::text = 'by_case';
DROP INDEX by_case;

-- A read uses the index, until the advice is reset
SELECT on_shard(server_name, statement) FROM kinds WHERE kind = 'missing_btree';
SELECT id FROM t WHERE lower(note) = 'a';
TABLE kinds;
SELECT global_index.reset_advice();
SELECT statement FROM kinds \gexec

-- An index that was advised is not taken for unused before its queries have run again
SELECT id FROM t WHERE n = 10;
SELECT statement FROM kinds \gexec
SELECT DISTINCT kind FROM kinds;

-- A shard that cannot be reached gets no advice
ALTER SERVER shard2 OPTIONS (SET dbname 'regress_missing');
SELECT server_name FROM kinds;
DROP TABLE t;

CREATE ROLE regress_gi_owner;
CREATE ROLE regress_gi_app;
CREATE ROLE regress_gi_monitor IN ROLE pg_monitor;
GRANT CREATE ON SCHEMA public TO regress_gi_owner;
GRANT SELECT ON kinds TO PUBLIC;
SET ROLE regress_gi_owner;
CREATE TABLE h (id int PRIMARY KEY, issuer text, note text) PARTITION BY HASH (id);
CREATE TABLE h0 PARTITION OF h FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE h1 PARTITION OF h FOR VALUES WITH (MODULUS 2, REMAINDER 1);
GRANT SELECT ON h TO regress_gi_app;
INSERT INTO h SELECT i, CASE WHEN i % 10 < 7 THEN 'O''Hot' ELSE 'i' || i END FROM generate_series(1, 2000) i;
CREATE INDEX by_issuer ON h USING global (issuer) WITH (index_partitions = 4);
SELECT id FROM h WHERE issuer = 'i7';
SET ROLE regress_gi_app;
SELECT id FROM h WHERE note || 'secret' = 'x';
SELECT id FROM h WHERE lower(note) = 'private';

-- A key is for the owner, and a constant for the role that wrote it
TABLE kinds;
SET ROLE regress_gi_monitor;
TABLE kinds;
SELECT detail FROM global_index.advice WHERE statement IS NULL ORDER BY kind;
SET ROLE regress_gi_owner;
TABLE kinds;
RESET ROLE;
TABLE kinds;

-- Nobody is told to run another role's function as the owner
CREATE FUNCTION planted(text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN $1; END';
ALTER FUNCTION planted OWNER TO regress_gi_app;
SELECT id FROM h WHERE planted(note) = 'x';
SELECT statement, detail FROM global_index.advice WHERE columns = 'public.planted(note)';
DROP FUNCTION planted;

-- Nor to use that role's domain, which can get a constraint at any time
CREATE DOMAIN planted AS text;
ALTER DOMAIN planted OWNER TO regress_gi_app;
SELECT id FROM h WHERE ARRAY[note::planted] = '{x}';
SELECT statement, detail FROM global_index.advice WHERE columns LIKE '%planted%';
DROP DOMAIN planted;

-- Only the owner resets
SET ROLE regress_gi_monitor;
SELECT global_index.reset_advice('h');
SELECT global_index.reset_advice();
SELECT count(*) FROM kinds WHERE kind = 'missing_index';
SET ROLE regress_gi_owner;
SELECT global_index.reset_advice('h0');
SELECT global_index.reset_advice('h');
SELECT id FROM h WHERE issuer = 'i7';

-- Under row security no key is shown, and no index serves a function that may leak
ALTER TABLE h ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY some_rows ON h USING (issuer <> 'O''Hot');
SELECT id FROM h WHERE lower(note) = 'x';
SELECT id FROM h WHERE note = 'x';
TABLE kinds;
ALTER TABLE h NO FORCE ROW LEVEL SECURITY;

SELECT statement FROM kinds WHERE kind = 'hot_key' \gexec
SELECT kind FROM kinds;

-- A key can be hot by its traffic alone
INSERT INTO h SELECT i, 'busy' FROM generate_series(3001, 3010) i;
DO $$ BEGIN FOR i IN 1..300 LOOP PERFORM FROM h WHERE issuer = 'busy'; END LOOP; END $$;
SELECT calls, statement FROM global_index.advice WHERE kind = 'hot_key';
