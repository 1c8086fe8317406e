-- Removes one capture.  A template for psprintf(), whose arguments are the
-- capture's id, a lock timeout, the key of install.sql's lock, and the partition
-- and the digest of the source that it was last seen with.
--
-- Dropping a trigger has to wait even for the table's readers.  So the trigger
-- is first made harmless, in a transaction of its own that needs no such lock.
-- Before either step, another partition may have taken the capture over.
BEGIN;
SET LOCAL lock_timeout = %2$d;
SELECT pg_advisory_xact_lock(%3$d);
DO $$
DECLARE
	was jsonb := obj_description(to_regclass('global_index_shard.state_%1$s'), 'pg_class');
BEGIN
	IF was->'partition' = '%4$u' AND encode(sha256(convert_to(was->>'source', 'UTF8')), 'hex') = '%5$s' THEN
		CREATE OR REPLACE FUNCTION global_index_shard.capture_%1$s() RETURNS trigger
		LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		EXECUTE 'COMMENT ON TABLE global_index_shard.state_%1$s IS ' || quote_literal(was || '{"retired": true}');
		-- An installation under an older snapshot misses the comment, but not this.
		DROP FUNCTION IF EXISTS global_index_shard.poll_%1$s;
	END IF;
END $$;
COMMIT;

SET LOCAL lock_timeout = %2$d;
SET LOCAL client_min_messages = warning;
SELECT pg_advisory_xact_lock(%3$d);
DO $$
BEGIN
	IF obj_description(to_regclass('global_index_shard.state_%1$s'), 'pg_class')::jsonb ? 'retired' THEN
		DROP FUNCTION global_index_shard.capture_%1$s CASCADE;
		DROP TABLE IF EXISTS global_index_shard.log_%1$s, global_index_shard.state_%1$s;
		DROP FUNCTION IF EXISTS global_index_shard.refuse_%1$s, global_index_shard.take_%1$s,
			global_index_shard.taken_%1$s, global_index_shard.signature_%1$s;
	END IF;
END $$
