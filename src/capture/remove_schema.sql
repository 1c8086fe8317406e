-- Removes the schema that format 1.0 shared, if it is empty and ours to remove
DO $$
BEGIN
	SET LOCAL lock_timeout = 200;
	IF NOT EXISTS (SELECT FROM pg_depend
				   WHERE refclassid = 'pg_namespace'::regclass
					 AND refobjid = to_regnamespace('global_index_shard')) THEN
		DROP SCHEMA global_index_shard;
	END IF;
EXCEPTION WHEN invalid_schema_name OR dependent_objects_still_exist
			OR insufficient_privilege OR lock_not_available THEN
	NULL;
END $$
