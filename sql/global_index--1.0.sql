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

-- An index, the number that names its entry tables, and the highest epoch of
-- a partition that has left it
CREATE TABLE store (
    indexrelid oid PRIMARY KEY,
    relid oid NOT NULL,
    id integer NOT NULL,
    retired_epoch bigint NOT NULL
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
