-- Removes one capture.  A template for psprintf(), whose arguments are the
-- capture's id and a lock timeout.
--
-- Dropping a trigger has to wait even for the table's readers.  So the trigger
-- is first made harmless, in a transaction of its own that needs no such lock.
BEGIN;
SET LOCAL lock_timeout = %2$d;
CREATE OR REPLACE FUNCTION global_index_shard.capture_%1$s() RETURNS trigger
LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
DO $$
BEGIN
	EXECUTE 'COMMENT ON TABLE global_index_shard.state_%1$s IS ' || quote_literal(
		obj_description('global_index_shard.state_%1$s'::regclass, 'pg_class')::jsonb || '{"retired": true}');
END $$;
-- An installation under an older snapshot misses the comment, but not this.
DROP FUNCTION IF EXISTS global_index_shard.poll_%1$s;
COMMIT;

SET LOCAL lock_timeout = %2$d;
SET LOCAL client_min_messages = warning;
DROP FUNCTION global_index_shard.capture_%1$s CASCADE;
DROP TABLE IF EXISTS global_index_shard.log_%1$s, global_index_shard.state_%1$s;
DROP FUNCTION IF EXISTS global_index_shard.refuse_%1$s, global_index_shard.take_%1$s,
	global_index_shard.taken_%1$s, global_index_shard.signature_%1$s
