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
	nparts integer := (SELECT greatest(count(*), 1) FROM pg_partition_tree(base));
	triggers text[] := (%17$s);
	history text;
	file text := pg_relation_filenode('%1$s.log');
	losses text;
BEGIN
	-- Two of the four triggers are for rows, and so are on each partition too.
	IF NOT (%9$s) OR cardinality(triggers) IS DISTINCT FROM 2 * nparts + 2 OR EXISTS (
		SELECT FROM jsonb_to_recordset(definition->'columns') AS c(number integer, name name, shape text)
		WHERE number = ANY (wanted) AND shape IS DISTINCT FROM (
			SELECT concat_ws(':', attnum, atttypid, atttypmod, attcollation, (
				SELECT 'e' || sum(hashtext(concat(e.oid, ' ', enumlabel))) FROM pg_type t, pg_enum e
				WHERE strpos(shape, ':e') > 0 AND t.oid = atttypid AND enumtypid IN (t.oid, typbasetype, typelem)))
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

	-- The installation has replaced these in a way that lost nothing.
	file := coalesce(definition->'replaced'->>file, file);
	triggers := coalesce(definition->'replaced'->>triggers::text, triggers::text);

	RETURN left(encode(sha256(convert_to(concat_ws(' ',
			   definition->>'incarnation', triggers, history, file, losses), 'UTF8')), 'hex'), 32)
		|| (SELECT CASE WHEN relrowsecurity THEN 'r' ELSE '' END FROM pg_class WHERE oid = base);
END $body$;
