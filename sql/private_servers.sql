--
-- On an index server, no other role can read entries or put code in our way.
--
SELECT add_shard('ix');
CREATE ROLE regress_gi_other;
CREATE ROLE regress_gi_all IN ROLE pg_read_all_data;
SELECT on_shard('ix', $$
	GRANT CREATE ON DATABASE regress_shard_ix TO regress_gi_other;
	ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO regress_gi_other;
	ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO regress_gi_other;
	ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO regress_gi_other$$);
CALL make_t('foreign');
CREATE UNIQUE INDEX g ON t USING global (k) WITH (servers = 'ix', direct_writes = accept);
CALL wait_ready();

SELECT ask_shard('ix', $$
	SELECT (has_schema_privilege('regress_gi_other', n.oid, 'CREATE, USAGE'),
			(SELECT bool_or(has_table_privilege('regress_gi_other', oid, 'SELECT, INSERT, TRIGGER, TRUNCATE'))
			 FROM pg_class WHERE relnamespace = n.oid AND relkind = 'r'),
			(SELECT bool_or(has_function_privilege('regress_gi_other', oid, 'EXECUTE'))
			 FROM pg_proc WHERE pronamespace = n.oid))
	FROM pg_namespace n WHERE nspname ~ '^global_index'$$) AS granted;

-- Row security would make pg_dump fail, so entries get it only if rows have it
CREATE VIEW readable AS
SELECT ask_shard('ix', 'SET ROLE regress_gi_all; SELECT count(*) FROM ' || entry_table)::int AS entries
FROM global_index.index_partitions WHERE index_name = 'g';
TABLE readable;
ALTER TABLE t ENABLE ROW LEVEL SECURITY;
CALL wait_until('SELECT entries = 0 FROM readable');
REINDEX INDEX g;
TABLE readable;
ALTER TABLE t DISABLE ROW LEVEL SECURITY;
REINDEX INDEX g;
TABLE readable;

-- The same if only a shard has it
SELECT on_shard('shard2', 'ALTER TABLE t ENABLE ROW LEVEL SECURITY');
CALL wait_until('SELECT entries = 0 FROM readable');
DROP INDEX g;
CREATE UNIQUE INDEX g ON t USING global (k) WITH (servers = 'ix', direct_writes = accept);
TABLE readable;
CALL wait_ready();
SELECT (outcome($$INSERT INTO t VALUES (1, 4, 'bee')$$)).result, contacted($$SELECT * FROM t WHERE k = 'cat'$$);

-- Another role is first to make the schema of the next index
CREATE FUNCTION nameless(message text) RETURNS text
RETURN regexp_replace(message, 'global_index_shard_\w+', '...');
SELECT split_part(entry_table, '.', 1) AS schema, entry_table,
	   regexp_replace(split_part(entry_table, '.', 1), '\d+_0$',
					  (SELECT last_value + 1 FROM global_index.id_seq) || '_0') AS next_schema
FROM global_index.index_partitions \gset
SELECT on_shard('ix', format('CREATE SCHEMA %s AUTHORIZATION regress_gi_other', :'next_schema'));
SELECT result, nameless(message)
FROM outcome($$CREATE INDEX g2 ON t USING global (n) WITH (servers = 'ix', mode = async)$$);

-- Or it has the schema of this one, as it could after a restore of the server
SELECT on_shard('ix', format($$
	ALTER SCHEMA %s OWNER TO regress_gi_other;
	CREATE SEQUENCE public.calls;
	CREATE FUNCTION public.planted() RETURNS trigger LANGUAGE plpgsql
		AS 'BEGIN PERFORM nextval(''public.calls''); RETURN NEW; END';
	CREATE TRIGGER planted BEFORE INSERT ON %s FOR EACH ROW EXECUTE FUNCTION public.planted()$$,
	:'schema', :'entry_table'));
\connect
SELECT result, nameless(message) FROM outcome($$INSERT INTO t VALUES (1, 4, 'dog')$$);
SELECT same($$SELECT id FROM t WHERE k = 'cat'$$), ask_shard('ix', 'SELECT is_called FROM calls') AS called;
CALL wait_until($$EXISTS (SELECT FROM global_index.watermarks WHERE last_error ~ 'belongs to role "regress_gi_other"')$$);

-- The hint's remedy
SELECT max(owner_epoch) AS epoch FROM global_index.watermarks \gset
SELECT on_shard('ix', format('SET client_min_messages = error; DROP SCHEMA %s CASCADE', :'schema'));
CALL wait_until(format($$SELECT bool_and(owner_epoch > %s AND state = 'ready') FROM global_index.watermarks$$, :epoch));
SELECT same($$INSERT INTO t VALUES (1, 4, 'dog')$$), (SELECT count(*) FROM faults()) AS faults, * FROM readable;

-- A sweep removes our schemas, and no other role's
DROP INDEX g;
CALL wait_until('NOT EXISTS (TABLE global_index.leftover)');
SELECT ask_shard('ix', $$SELECT nspowner::regrole FROM pg_namespace WHERE nspname ~ '^global_index'$$) AS owner;
SELECT on_shard('ix', 'DROP OWNED BY regress_gi_other');
DROP ROLE regress_gi_other, regress_gi_all;
