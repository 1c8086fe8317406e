-- Moves a capture of format 1.0, with its records, out of the schema that all
-- of them shared.  A template for format(), whose arguments are the capture's
-- schema and its id.  The same transaction has to replace the functions.
--
-- The log's file stays as it is, and install.sql notes which triggers it replaces.
-- So the signature stays too, and no entry has to be rebuilt.
CREATE SCHEMA IF NOT EXISTS %1$s;

DROP FUNCTION IF EXISTS
	global_index_shard.refuse_%2$s(),
	global_index_shard.signature_%2$s(integer[]),
	global_index_shard.take_%2$s(bytea, bigint, bigint, integer[], integer, tid),
	global_index_shard.taken_%2$s(bytea, bigint, bigint, bigint),
	global_index_shard.poll_%2$s(text, text, integer[], boolean, bigint[], text, bigint, bigint, boolean)
CASCADE;

DO $move$
BEGIN
	IF to_regprocedure('global_index_shard.capture_%2$s()') IS NOT NULL THEN
		ALTER FUNCTION global_index_shard.capture_%2$s() SET SCHEMA %1$s;
		ALTER FUNCTION %1$s.capture_%2$s() RENAME TO capture;
	END IF;
END $move$;

ALTER TABLE global_index_shard.state_%2$s SET SCHEMA %1$s;
ALTER TABLE %1$s.state_%2$s RENAME TO state;
ALTER TABLE global_index_shard.log_%2$s SET SCHEMA %1$s;
ALTER TABLE %1$s.log_%2$s RENAME TO log;
ALTER INDEX %1$s.log_%2$s_pkey RENAME TO log_pkey;
ALTER SEQUENCE %1$s.log_%2$s_version_seq RENAME TO log_version_seq;
ALTER TABLE %1$s.log ADD origin xid8, ADD guarded boolean, ADD checked boolean;
ALTER TABLE %1$s.state DROP lease;
