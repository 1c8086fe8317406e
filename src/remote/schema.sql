-- Makes the schema for what the extension puts on a shard or an index server,
-- unless it exists.  The owners of other tables need it too, so every role
-- that could have made it may create in it.
DO $schema$
DECLARE
	creator text;
BEGIN
	IF pg_catalog.to_regnamespace('global_index_shard') IS NOT NULL THEN
		RETURN;
	END IF;

	CREATE SCHEMA global_index_shard;
	COMMENT ON SCHEMA global_index_shard IS 'global_index format 1.0';
	GRANT USAGE ON SCHEMA global_index_shard TO PUBLIC;
	FOR creator IN
		SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
		FROM pg_database, aclexplode(coalesce(datacl, acldefault('d', datdba)))
		WHERE datname = current_database() AND privilege_type = 'CREATE'
	LOOP
		EXECUTE 'GRANT CREATE ON SCHEMA global_index_shard TO ' || creator;
	END LOOP;
EXCEPTION WHEN duplicate_schema OR unique_violation THEN
	NULL; -- another session was quicker
END $schema$
