-- global_index 1.0 to 1.1.  A new installation runs this too, after 1.0.
--
-- It changes pg_class by hand.  ALTER would need exclusive locks, which
-- writers and the worker take in no fixed order.

\echo Use "ALTER EXTENSION global_index UPDATE" to load this file. \quit

-- No index comes or goes meanwhile
LOCK TABLE store IN SHARE MODE;

--
-- Existing indexes keep the default of direct_writes that they were made with
--

UPDATE pg_catalog.pg_class SET reloptions = reloptions || '{direct_writes=accept}'::text[]
WHERE oid IN (SELECT indexrelid FROM store)
  AND 'direct_writes' NOT IN (SELECT option_name FROM pg_catalog.pg_options_to_table(reloptions));

--
-- Split keys leave the options, which every role can read
--

-- The split keys of an index, which has an empty name here.  A row that names
-- a table and an index has been restored, and waits for that index.
CREATE TABLE split (
    relid oid NOT NULL,
    name text NOT NULL,
    keys text NOT NULL,
    PRIMARY KEY (relid, name)
);

INSERT INTO split
SELECT oid, '', option_value
FROM pg_catalog.pg_class, pg_catalog.pg_options_to_table(reloptions)
WHERE oid IN (SELECT indexrelid FROM store) AND option_name = 'splits';

UPDATE pg_catalog.pg_class
SET reloptions = pg_catalog.array_remove(reloptions, 'splits=' || keys) || '{has_splits=true}'::text[]
FROM split WHERE oid = relid;

-- pg_dump fails on a table that its role may not read whole.  So it is given
-- one that is always empty: the condition adds the keys that the role may see,
-- and the trigger takes them when they are restored.
CREATE TABLE dumped_splits (
    table_name text NOT NULL,
    index_name text NOT NULL,
    keys text NOT NULL,
    CONSTRAINT needs_triggers_enabled CHECK (false)
);
ALTER TABLE dumped_splits REPLICA IDENTITY FULL;

CREATE FUNCTION list_splits() RETURNS TABLE (table_name text, index_name text, keys text)
    AS 'MODULE_PATHNAME', 'gi_sql_list_splits' LANGUAGE c ROWS 10;
COMMENT ON FUNCTION list_splits IS 'the split keys of the caller''s indexes';

SELECT pg_catalog.pg_extension_config_dump(
    'dumped_splits', 'WHERE false UNION ALL SELECT * FROM global_index.list_splits()');

CREATE FUNCTION restore_splits() RETURNS trigger
    AS 'MODULE_PATHNAME', 'gi_restore_splits' LANGUAGE c;
CREATE TRIGGER restore BEFORE INSERT ON dumped_splits
    FOR EACH ROW EXECUTE FUNCTION restore_splits();
ALTER TABLE dumped_splits ENABLE ALWAYS TRIGGER restore;

--
-- Atomic commit
--

-- A shard's share in a transaction that was about to prepare it
CREATE TABLE decision (
    gid text NOT NULL,
    serverid oid NOT NULL,
    roleid oid NOT NULL,
    xid bigint NOT NULL,
    remote_xid xid NOT NULL,
    owner text NOT NULL,
    sync_timeline bigint NOT NULL,
    has_remote_entries boolean NOT NULL
);
ALTER TABLE decision REPLICA IDENTITY FULL;

CREATE FUNCTION list_prepared_transactions()
    RETURNS TABLE (server_name text, gid text, age interval, outcome text)
    AS 'MODULE_PATHNAME', 'gi_sql_list_prepared' LANGUAGE c ROWS 10;
CREATE VIEW prepared_transactions AS SELECT * FROM list_prepared_transactions();
COMMENT ON VIEW prepared_transactions IS 'the transactions that wait, prepared, on shards';
GRANT SELECT ON prepared_transactions TO PUBLIC;

--
-- reconcile_every keeps its schedule
--

-- When a member was last reconciled, or its first period began
CREATE TABLE schedule (
    indexrelid oid NOT NULL,
    member integer NOT NULL,
    reconciled timestamptz NOT NULL,
    PRIMARY KEY (indexrelid, member)
);

--
-- Tables that are indexed ahead of ATTACH PARTITION
--

CREATE TABLE preparation (
    partition oid PRIMARY KEY,
    relid oid NOT NULL
);

-- A unique key that a prepared member and another may both have; null for any
CREATE TABLE collision (
    partition oid NOT NULL,
    member integer NOT NULL,
    other integer NOT NULL,
    number integer NOT NULL,
    key bytea,
    PRIMARY KEY (partition, member, other, number)
);

CREATE PROCEDURE prepare_partition("table" regclass, partition regclass)
    AS 'MODULE_PATHNAME', 'gi_sql_prepare_partition' LANGUAGE c;
COMMENT ON PROCEDURE prepare_partition IS 'index a table ahead of ATTACH PARTITION';

CREATE PROCEDURE abandon_preparation(partition regclass)
    AS 'MODULE_PATHNAME', 'gi_sql_abandon_preparation' LANGUAGE c;
COMMENT ON PROCEDURE abandon_preparation IS 'undo prepare_partition';

CREATE FUNCTION list_preparations()
    RETURNS TABLE (schema_name text, table_name text, index_name text, indexrelid oid,
                   partition_name text, partition_relid oid, server_name text, state text,
                   backlog bigint, shares_keys_with text[], last_error text)
    AS 'MODULE_PATHNAME', 'gi_sql_list_preparations' LANGUAGE c ROWS 10;
CREATE VIEW preparations AS SELECT * FROM list_preparations();
COMMENT ON VIEW preparations IS 'the tables that are indexed ahead of ATTACH PARTITION';
GRANT SELECT ON preparations TO PUBLIC;

--
-- Standbys
--

-- What the worker tells them about an index.  The watermark is overwritten in
-- place, so it has to follow the OID.
CREATE TABLE bulletin (
    indexrelid oid PRIMARY KEY,
    watermark timestamptz NOT NULL,
    changed timestamptz NOT NULL,
    members bigint NOT NULL,
    superseded timestamptz NOT NULL,
    stragglers bytea NOT NULL,
    grants bytea NOT NULL
);

--
-- Uniqueness leaves the options for pg_index, and the row key for labels
--

CREATE VIEW old_option AS
SELECT indexrelid, relid, relname, option_name AS name, option_value AS value
FROM store JOIN pg_catalog.pg_class ON oid = indexrelid, pg_catalog.pg_options_to_table(reloptions)
WHERE option_name IN ('unique', 'nulls_not_distinct', 'row_key');

UPDATE pg_catalog.pg_index i SET indisunique = value::boolean
FROM old_option o WHERE o.indexrelid = i.indexrelid AND name = 'unique';
UPDATE pg_catalog.pg_index i SET indnullsnotdistinct = value::boolean
FROM old_option o WHERE o.indexrelid = i.indexrelid AND name = 'nulls_not_distinct';

INSERT INTO pg_catalog.pg_seclabel
SELECT indexrelid, 'pg_catalog.pg_class'::regclass, 0, 'global_index', value
FROM old_option WHERE name = 'row_key'
UNION ALL
SELECT relid, 'pg_catalog.pg_class'::regclass, 0, 'global_index', pg_catalog.jsonb_object_agg(relname, value)::text
FROM old_option WHERE name = 'row_key' GROUP BY relid;

UPDATE pg_catalog.pg_class
SET reloptions = (SELECT pg_catalog.array_agg(item) FROM pg_catalog.unnest(reloptions) item
                  WHERE item !~ '^(unique|nulls_not_distinct|row_key)=')
WHERE oid IN (SELECT indexrelid FROM store);

DROP VIEW old_option;

--
-- Duplicates and fallbacks
--

-- A key of a unique index that has been seen on several rows.  Null stands for
-- every key: 1.0 kept no note of them, so its indexes are searched once.
CREATE TABLE duplicate (
    store integer NOT NULL,
    key bytea
);
ALTER TABLE duplicate REPLICA IDENTITY FULL;

INSERT INTO duplicate
SELECT id FROM store JOIN pg_catalog.pg_index USING (indexrelid)
WHERE indisunique
  AND indexrelid IN (SELECT indexrelid FROM member JOIN pg_catalog.pg_foreign_table ON ftrelid = partition);

-- Stable, so that it is not called unless its column is wanted
CREATE FUNCTION count_duplicates(index regclass) RETURNS bigint
    AS 'MODULE_PATHNAME', 'gi_sql_count_duplicates' LANGUAGE c STRICT STABLE;

CREATE OR REPLACE VIEW indexes AS
    SELECT schema_name, table_name, index_name, indexrelid, mode, is_unique, state,
           index_size(indexrelid) AS size_bytes,
           routed_reads, partitions_skipped, fallbacks, direct_writes, duplicates, repairs,
           count_duplicates(indexrelid) AS duplicates_now
    FROM list_indexes();

CREATE FUNCTION list_fallbacks()
    RETURNS TABLE (schema_name text, table_name text, index_name text, indexrelid oid,
                   partition_name text, partition_relid oid, server_name text,
                   reason text, fallbacks bigint)
    AS 'MODULE_PATHNAME', 'gi_sql_list_fallbacks' LANGUAGE c ROWS 10;
CREATE VIEW fallbacks AS SELECT * FROM list_fallbacks();
COMMENT ON VIEW fallbacks IS 'how often reads had to ask each partition directly, and why';
GRANT SELECT ON fallbacks TO PUBLIC;

--
-- Advice
--

CREATE FUNCTION list_advice(kind text)
    RETURNS TABLE (schema_name text, table_name text, index_name text, partition_name text,
                   server_name text, columns text, calls bigint, total_time interval,
                   statement text, detail text)
    AS 'MODULE_PATHNAME', 'gi_sql_list_advice' LANGUAGE c STRICT ROWS 10;

-- A condition on the kind spares the work for the others
CREATE VIEW advice AS
    SELECT kind, schema_name, table_name, index_name, partition_name, server_name, columns,
           pg_catalog.sum(calls)::bigint AS calls, pg_catalog.sum(total_time) AS total_time,
           statement, detail
    FROM (VALUES ('missing_index'), ('unused_index'), ('missing_btree'), ('hot_key')) AS kinds(kind),
         list_advice(kind)
    GROUP BY kind, schema_name, table_name, index_name, partition_name, server_name, columns, statement, detail
    ORDER BY total_time DESC NULLS LAST, kind, schema_name, table_name, index_name, partition_name;
COMMENT ON VIEW advice IS 'the indexes to create or drop, and the keys to split';
GRANT SELECT ON advice TO PUBLIC;

CREATE FUNCTION reset_advice(only_table regclass DEFAULT NULL) RETURNS void
    AS 'MODULE_PATHNAME', 'gi_sql_reset_advice' LANGUAGE c;
COMMENT ON FUNCTION reset_advice IS 'forget the statements that the advice rests on';

--
-- Privileges
--

-- Row security without a policy keeps pg_read_all_data and pg_write_all_data
-- out of the catalog and the entries.  A change to "store" also makes each
-- session look up the installed version again, so every update has to make one.
UPDATE pg_catalog.pg_class SET relrowsecurity = true
WHERE relnamespace = 'global_index'::regnamespace AND relkind = 'r'
  AND relname ~ '^(coordinator|store|member|progress|leftover|split|decision|bulletin|duplicate|schedule|preparation|collision|entries_[0-9]+_[0-9]+)$';

-- Take back what ALTER DEFAULT PRIVILEGES has given away
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT DISTINCT pg_catalog.format('REVOKE %s FROM %s CASCADE', object,
                               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (SELECT 'ALL ON TABLE ' || oid::regclass::text, relowner, relacl
              FROM pg_catalog.pg_class
              WHERE relnamespace = 'global_index'::regnamespace
                AND (relrowsecurity OR relname IN ('id_seq', 'dumped_splits'))
              UNION ALL
              SELECT 'ALL ON FUNCTION ' || oid::regprocedure::text, proowner,
                     coalesce(proacl, pg_catalog.acldefault('f', proowner))
              FROM pg_catalog.pg_proc
              WHERE pronamespace = 'global_index'::regnamespace AND prorettype = 'trigger'::regtype
              UNION ALL
              SELECT 'CREATE ON SCHEMA global_index', nspowner, nspacl
              FROM pg_catalog.pg_namespace WHERE nspname = 'global_index') AS own(object, owner, acl),
             pg_catalog.aclexplode(acl)
        WHERE grantee <> owner
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

GRANT SELECT, INSERT ON dumped_splits TO PUBLIC;

-- ANALYZE would run a range type's subtype_diff function as the extension's owner
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT pg_catalog.format('ALTER TABLE global_index.%I ALTER %I SET STATISTICS 0', c.relname, a.attname)
        FROM pg_catalog.pg_class c
             JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
             JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
        WHERE c.relnamespace = 'global_index'::regnamespace AND c.relkind = 'r'
          AND t.typtype IN ('r', 'm') AND t.oid >= 16384
    LOOP
        EXECUTE command;
    END LOOP;
END $$;

--
-- Local rows are captured as they are written, ahead of any AFTER trigger
--

-- It runs as the writer, and refuses any caller but a trigger's WHEN clause
CREATE FUNCTION capture_change(VARIADIC "any") RETURNS boolean
    AS 'MODULE_PATHNAME', 'gi_capture_change' LANGUAGE c;
GRANT EXECUTE ON FUNCTION capture_change TO PUBLIC;
COMMENT ON FUNCTION capture_change IS 'for the triggers that maintain global indexes';

CREATE FUNCTION add_conditions() RETURNS void
    AS 'MODULE_PATHNAME', 'gi_sql_add_conditions' LANGUAGE c;
SELECT add_conditions();
DROP FUNCTION add_conditions;

--
-- Foreign keys
--

CREATE FUNCTION act_on_references() RETURNS trigger
    AS 'MODULE_PATHNAME', 'gi_act_on_references' LANGUAGE c;
REVOKE ALL ON FUNCTION act_on_references FROM PUBLIC;
COMMENT ON FUNCTION act_on_references IS 'for the triggers of foreign keys to a global key';

-- It runs as the writer, and refuses any caller but a trigger's WHEN clause
CREATE FUNCTION note_move("any", "any", oid) RETURNS boolean
    AS 'MODULE_PATHNAME', 'gi_note_moved_row' LANGUAGE c STRICT;
GRANT EXECUTE ON FUNCTION note_move TO PUBLIC;
COMMENT ON FUNCTION note_move IS 'for the triggers of foreign keys to a global key';

--
-- A server that has not preloaded the library must refuse commands too
--

CREATE FUNCTION load() RETURNS event_trigger
    AS 'MODULE_PATHNAME', 'gi_sql_load' LANGUAGE c;
REVOKE ALL ON FUNCTION load FROM PUBLIC;
COMMENT ON FUNCTION load IS 'for the event trigger that loads the library';

CREATE EVENT TRIGGER global_index_load ON ddl_command_start EXECUTE FUNCTION load();
ALTER EVENT TRIGGER global_index_load ENABLE ALWAYS;
