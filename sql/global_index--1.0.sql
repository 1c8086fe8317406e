-- global_index 1.0

\echo Use "CREATE EXTENSION global_index" to load this file. \quit

GRANT USAGE ON SCHEMA global_index TO PUBLIC;

--
-- The access method
--

CREATE FUNCTION handler(internal) RETURNS index_am_handler
    AS 'MODULE_PATHNAME', 'gi_handler' LANGUAGE c;

CREATE ACCESS METHOD global TYPE INDEX HANDLER handler;
COMMENT ON ACCESS METHOD global IS 'index over all partitions of a table';

-- One class lets every type through.  Order comes from the type's B-tree class.
CREATE OPERATOR CLASS any_ops DEFAULT FOR TYPE anyelement USING global AS STORAGE anyelement;

CREATE FUNCTION capture_row() RETURNS trigger
    AS 'MODULE_PATHNAME', 'gi_capture_row' LANGUAGE c;
CREATE FUNCTION capture_truncate() RETURNS trigger
    AS 'MODULE_PATHNAME', 'gi_capture_truncate' LANGUAGE c;
CREATE FUNCTION guard() RETURNS trigger
    AS 'MODULE_PATHNAME', 'gi_guard' LANGUAGE c;
REVOKE ALL ON FUNCTION capture_row(), capture_truncate(), guard() FROM PUBLIC;

--
-- The catalog.  None of it is dumped.  Every table has a replica identity, so
-- that a FOR ALL TABLES publication does not get in the way.
--

CREATE SEQUENCE id_seq AS integer;

CREATE TABLE coordinator (
    identity text PRIMARY KEY
);
INSERT INTO coordinator VALUES (pg_catalog.gen_random_uuid());

-- An index, the number that names its entry tables, the highest epoch of a
-- partition that has left it, and the seals of its index servers
CREATE TABLE store (
    indexrelid oid PRIMARY KEY,
    relid oid NOT NULL,
    id integer NOT NULL,
    retired_epoch bigint NOT NULL,
    seals text
);

-- A partition's share in an index.  A retired one has state 'x'.
CREATE TABLE member (
    indexrelid oid NOT NULL,
    id integer NOT NULL,
    partition oid NOT NULL,
    state "char" NOT NULL,
    epoch bigint NOT NULL,
    source text,
    signature text,
    PRIMARY KEY (indexrelid, id)
);

-- How many batches of a partition's log have been applied
CREATE TABLE progress (
    partition oid PRIMARY KEY,
    batches bigint NOT NULL
);

-- Servers that may hold objects which no index uses any more
CREATE TABLE leftover (
    serverid oid NOT NULL,
    roleid oid NOT NULL
);
ALTER TABLE leftover REPLICA IDENTITY FULL;

--
-- Functions.  Each checks privileges itself.
--

CREATE FUNCTION locate(index regclass, VARIADIC key "any")
    RETURNS TABLE (index_partition integer, partition_name text, server_name text,
                   row_key jsonb, base_version bigint, owner_epoch bigint)
    AS 'MODULE_PATHNAME', 'gi_sql_locate' LANGUAGE c ROWS 10;
COMMENT ON FUNCTION locate(regclass, "any") IS 'the entries of a key';

-- A parameter that a driver sends without a type cannot be passed as "any".
CREATE FUNCTION locate(index regclass, VARIADIC key text[])
    RETURNS TABLE (index_partition integer, partition_name text, server_name text,
                   row_key jsonb, base_version bigint, owner_epoch bigint)
    AS 'MODULE_PATHNAME', 'gi_sql_locate' LANGUAGE c ROWS 10;
COMMENT ON FUNCTION locate(regclass, text[]) IS 'the entries of a key given as text';

CREATE FUNCTION lookup(row_type anyelement, index regclass, VARIADIC key "any")
    RETURNS SETOF anyelement
    AS 'MODULE_PATHNAME', 'gi_sql_lookup' LANGUAGE c STABLE ROWS 10;
COMMENT ON FUNCTION lookup(anyelement, regclass, "any") IS 'the rows of a key';

CREATE FUNCTION lookup(row_type anyelement, index regclass, VARIADIC key text[])
    RETURNS SETOF anyelement
    AS 'MODULE_PATHNAME', 'gi_sql_lookup' LANGUAGE c STABLE ROWS 10;
COMMENT ON FUNCTION lookup(anyelement, regclass, text[]) IS 'the rows of a key given as text';

CREATE FUNCTION verify(index regclass, only_partition regclass DEFAULT NULL,
                       from_row jsonb DEFAULT NULL, to_row jsonb DEFAULT NULL)
    RETURNS TABLE (problem text, partition_name text, row_key jsonb,
                   expected jsonb, actual jsonb)
    AS 'MODULE_PATHNAME', 'gi_sql_verify' LANGUAGE c ROWS 10;
COMMENT ON FUNCTION verify IS 'compare entries with base rows';

CREATE FUNCTION reconcile(index regclass, only_partition regclass DEFAULT NULL,
                          from_row jsonb DEFAULT NULL, to_row jsonb DEFAULT NULL)
    RETURNS TABLE (problem text, partition_name text, row_key jsonb,
                   expected jsonb, actual jsonb, repaired boolean)
    AS 'MODULE_PATHNAME', 'gi_sql_reconcile' LANGUAGE c ROWS 10;
COMMENT ON FUNCTION reconcile IS 'compare entries with base rows, and repair them';

CREATE FUNCTION watermark(index regclass) RETURNS timestamptz
    AS 'MODULE_PATHNAME', 'gi_sql_watermark' LANGUAGE c STRICT;
COMMENT ON FUNCTION watermark IS 'a time up to which every commit is in the index';

CREATE FUNCTION token() RETURNS text
    AS 'MODULE_PATHNAME', 'gi_sql_token' LANGUAGE c;
COMMENT ON FUNCTION token IS 'text that stands for everything committed so far';

CREATE FUNCTION wait_for(index regclass, token text, timeout interval DEFAULT '10s')
    RETURNS boolean
    AS 'MODULE_PATHNAME', 'gi_sql_wait_for' LANGUAGE c STRICT;
COMMENT ON FUNCTION wait_for IS 'wait until the index reflects a token';

CREATE FUNCTION hot_keys(index regclass, top integer DEFAULT 10)
    RETURNS TABLE (key jsonb, entries bigint, reads bigint, writes bigint, ways integer)
    AS 'MODULE_PATHNAME', 'gi_sql_hot_keys' LANGUAGE c STRICT ROWS 10;
COMMENT ON FUNCTION hot_keys IS 'the heaviest keys, by size and by traffic';

CREATE FUNCTION split_key(index regclass, key jsonb, ways integer) RETURNS void
    AS 'MODULE_PATHNAME', 'gi_sql_split_key' LANGUAGE c;
COMMENT ON FUNCTION split_key IS 'spread one key over several index partitions';

CREATE FUNCTION take_over(index regclass) RETURNS void
    AS 'MODULE_PATHNAME', 'gi_sql_take_over' LANGUAGE c STRICT;
COMMENT ON FUNCTION take_over IS 'make this coordinator the owner of the table''s shards';

CREATE FUNCTION cleanup(server text) RETURNS integer
    AS 'MODULE_PATHNAME', 'gi_sql_cleanup' LANGUAGE c STRICT;
COMMENT ON FUNCTION cleanup IS 'remove from a server what no index uses any more';

--
-- Views.  Their functions leave out the indexes that the caller may not see.
--

CREATE FUNCTION list_indexes()
    RETURNS TABLE (schema_name text, table_name text, index_name text, indexrelid oid,
                   mode text, is_unique boolean, state text,
                   routed_reads bigint, partitions_skipped bigint, fallbacks bigint,
                   direct_writes bigint, duplicates bigint, repairs bigint)
    AS 'MODULE_PATHNAME', 'gi_sql_list_indexes' LANGUAGE c ROWS 10;

-- Stable, so that it is not called unless its column is wanted
CREATE FUNCTION index_size(index regclass) RETURNS bigint
    AS 'MODULE_PATHNAME', 'gi_sql_index_size' LANGUAGE c STRICT STABLE;

CREATE VIEW indexes AS
    SELECT schema_name, table_name, index_name, indexrelid, mode, is_unique, state,
           index_size(indexrelid) AS size_bytes,
           routed_reads, partitions_skipped, fallbacks, direct_writes, duplicates, repairs
    FROM list_indexes();
COMMENT ON VIEW indexes IS 'the state, size and counters of each global index';

CREATE FUNCTION list_watermarks()
    RETURNS TABLE (schema_name text, table_name text, index_name text, indexrelid oid,
                   partition_name text, partition_relid oid, server_name text, state text,
                   watermark timestamptz, lag interval, backlog bigint,
                   owner_epoch bigint, last_error text)
    AS 'MODULE_PATHNAME', 'gi_sql_list_watermarks' LANGUAGE c ROWS 100;

CREATE VIEW watermarks AS SELECT * FROM list_watermarks();
COMMENT ON VIEW watermarks IS 'how current each global index is for each partition';

CREATE FUNCTION list_index_partitions()
    RETURNS TABLE (schema_name text, table_name text, index_name text, indexrelid oid,
                   index_partition integer, server_name text, entry_table text,
                   reads bigint, writes bigint)
    AS 'MODULE_PATHNAME', 'gi_sql_list_index_partitions' LANGUAGE c ROWS 10;

CREATE FUNCTION index_partition_size(index regclass, index_partition integer) RETURNS bigint
    AS 'MODULE_PATHNAME', 'gi_sql_index_partition_size' LANGUAGE c STRICT STABLE;

CREATE VIEW index_partitions AS
    SELECT schema_name, table_name, index_name, indexrelid, index_partition, server_name,
           entry_table, index_partition_size(indexrelid, index_partition) AS size_bytes,
           reads, writes
    FROM list_index_partitions();
COMMENT ON VIEW index_partitions IS 'the place, size and traffic of each index partition';

GRANT SELECT ON indexes, watermarks, index_partitions TO PUBLIC;
