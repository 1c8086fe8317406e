-- The first step of removing a capture.  Dropping a trigger has to wait even
-- for the table's readers, so it is first made harmless, which needs no such
-- lock.  Another partition may have taken the capture over by now.
--
-- A template for psprintf(), whose arguments are the capture's schema, the
-- suffix of the names in it, and the partition and the digest of the source
-- that it was last seen with.
DO $$
DECLARE
	was jsonb := obj_description(to_regclass('%1$s.state%2$s'), 'pg_class');
BEGIN
	IF was->'partition' = '%3$u' AND encode(sha256(convert_to(was->>'source', 'UTF8')), 'hex') = '%4$s' THEN
		CREATE OR REPLACE FUNCTION %1$s.capture%2$s() RETURNS trigger
		LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		EXECUTE 'COMMENT ON TABLE %1$s.state%2$s IS ' || quote_literal(was || '{"retired": true}');
		-- An installation under an older snapshot misses the comment, but not this.
		DROP FUNCTION IF EXISTS %1$s.poll%2$s;
	END IF;
END $$
