-- A digest that changes whenever the log may have missed a change of the given
-- columns: after a promotion, a rewrite of the table, any change of its
-- triggers, or a crash while it is unlogged.  It ends in "r" if the table has
-- row security, and is NULL while the capture is damaged, or is a copy.  A
-- template for format(); install.sql lists the arguments.
CREATE OR REPLACE FUNCTION %1$s.signature(wanted integer[]) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan AS $body$
DECLARE
	definition CONSTANT jsonb := %2$L;
	base oid := to_regclass(definition->>'table');
	parts oid[] := ARRAY(SELECT base UNION SELECT relid FROM pg_partition_tree(base));
	triggers text[];
	history text;
	file text := pg_relation_filenode('%1$s.log');
	losses text;
BEGIN
	SELECT array_agg(concat_ws(':', tgrelid, t.xmin, relfilenode) ORDER BY t.oid) INTO triggers
	FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid
	WHERE tgrelid = ANY (parts) AND tgname IN ('global_index_%11$s', 'global_index_%11$s_truncate')
	  AND tgfoid = to_regprocedure('%1$s.capture()') AND tgenabled = 'A'
	  AND relkind IN ('r', 'p') AND relpersistence = 'p'
	  AND NOT (relkind = 'r' AND relhassubclass AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid));

	IF NOT (%9$s) OR cardinality(triggers) IS DISTINCT FROM cardinality(parts) + 1 OR EXISTS (
		SELECT FROM jsonb_to_recordset(definition->'columns') AS c(number integer, name name, shape text)
		WHERE number = ANY (wanted) AND shape IS DISTINCT FROM (
			SELECT concat_ws(':', attnum, atttypid, atttypmod, attcollation)
			FROM pg_attribute WHERE attrelid = base AND attname = name AND attgenerated <> 'v'))
	THEN
		RETURN NULL;
	END IF;

	-- A promotion starts a new timeline.  Where a service hides that, any
	-- restart may have been one.
	BEGIN
		history := left(pg_walfile_name(pg_current_wal_lsn()), 8);
	EXCEPTION WHEN undefined_function OR insufficient_privilege OR feature_not_supported
				OR object_not_in_prerequisite_state THEN
		IF pg_is_in_recovery() THEN
			RAISE;
		END IF;
		history := extract(epoch FROM pg_postmaster_start_time());
	END;

	-- A crash also takes the records of the transactions that are prepared, whose
	-- rows change only later.  So the end of each counts as another loss.
	SELECT generation::text || (SELECT count(*) FROM pg_prepared_xacts WHERE transaction = ANY (survivors))
	INTO losses FROM %1$s.state;
	IF NOT FOUND THEN
		losses := 'unnoticed';
	END IF;

	-- A change of the log's persistence gives it another file, and loses nothing.
	file := coalesce(definition->'files'->>file, file);

	RETURN left(encode(sha256(convert_to(concat_ws(' ',
			   definition->>'incarnation', triggers, history, file, losses), 'UTF8')), 'hex'), 32)
		|| (SELECT CASE WHEN relrowsecurity THEN 'r' ELSE '' END FROM pg_class WHERE oid = base);
END $body$;
