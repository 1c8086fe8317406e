-- Removes the extension's schema, if it is empty and ours to remove
DO $$
BEGIN
	SET LOCAL lock_timeout = 200;
	DROP SCHEMA global_index_shard;
EXCEPTION WHEN invalid_schema_name OR dependent_objects_still_exist
			OR insufficient_privilege OR lock_not_available THEN
	NULL;
END $$
