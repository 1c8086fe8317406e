-- The second step of removing a capture, unless it was installed again since
-- the first.  A template for psprintf(), whose arguments are those of
-- retire.sql's first two, what migrates the capture if it needs that, and its
-- schema after that.
DO $$
BEGIN
	IF obj_description(to_regclass('%1$s.state%2$s'), 'pg_class')::jsonb ? 'retired' THEN
		SET LOCAL client_min_messages = warning;
		%3$s
		DROP SCHEMA %4$s CASCADE;
	END IF;
END $$
