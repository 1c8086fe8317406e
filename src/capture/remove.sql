-- The second step of removing a capture, unless it was installed again since
-- the first.  A template for psprintf(), whose arguments are those of
-- retire.sql's first two, what migrates the capture if it needs that, and its
-- schema after that.
DO $$
DECLARE
	base text;
BEGIN
	IF obj_description(to_regclass('%1$s.state%2$s'), 'pg_class')::jsonb ? 'retired' THEN
		SET LOCAL client_min_messages = warning;
		-- Its users lock the table before the log, and DROP would go the other way.
		FOR base IN
			SELECT DISTINCT tgrelid::regclass FROM pg_trigger
			WHERE tgfoid = to_regprocedure('%1$s.capture%2$s()') AND tgparentid = 0
		LOOP
			BEGIN
				EXECUTE 'LOCK TABLE ' || base;
			EXCEPTION WHEN insufficient_privilege THEN
				NULL;
			END;
		END LOOP;

		%3$s
		DROP SCHEMA %4$s CASCADE;
	END IF;
END $$
