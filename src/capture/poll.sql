-- The function that the coordinator's worker calls.  A template for format();
-- install.sql lists the arguments.
--
-- Deletes the records that were acknowledged, renews the lease, and returns one
-- page of records, followed by a row that has only the later fields.
CREATE OR REPLACE FUNCTION %1$s.poll(
	coordinator text, owner text, wanted integer[], guarded integer[],
	acknowledged bigint[], read_under text, new_batches bigint,
	after_version bigint, find_writers boolean, readers jsonb)
RETURNS TABLE (kind "char", version bigint, layout text, old_row text, new_row text,
			   run bigint, xid bigint, members integer[], through_fdw boolean,
			   ownership "char", signature text, as_wanted boolean,
			   writers text, batches bigint, last_version bigint,
			   receipt text, grants text, defers boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET jit = off AS $body$
#variable_conflict use_variable
DECLARE
	definition CONSTANT jsonb := %2$L;
	base CONSTANT oid := to_regclass(definition->>'table');
	lease timestamptz;
	durable boolean := false;
BEGIN
	SELECT s.lease, s.batches INTO lease, batches FROM %1$s.state s;
	ownership := CASE WHEN owner = definition->>'owner' THEN 'u'
					  WHEN coordinator <> definition->>'coordinator' OR owner = definition->>'fenced' THEN 'o'
					  WHEN lease < clock_timestamp() - (definition->>'lease')::interval THEN 'l'
					  ELSE 't' END;
	IF ownership <> 'u' THEN
		RETURN NEXT;
		RETURN;
	END IF;

	signature := %1$s.signature(wanted);
	IF signature IS NULL OR batches IS NULL THEN
		signature := NULL;
		RETURN NEXT;
		RETURN;
	END IF;

	SELECT wanted::text = %4$L AND guarded::text = definition->>'guarded'
		   AND concat(relacl, relrowsecurity) = definition->>'readers'
	INTO as_wanted FROM pg_class WHERE oid = base;
	defers := (%13$s) IS NOT NULL;

	-- For each remote role that the coordinator asks about, its tag and the
	-- columns that it may read
	IF readers <> '{}' THEN
		SELECT string_agg(tag || ARRAY(
			SELECT number FROM jsonb_to_recordset(definition->'columns') AS c(number integer, name text)
			WHERE number = ANY (wanted) AND has_column_privilege(r.oid, base, name, 'SELECT'))::text, '')
		INTO grants
		FROM jsonb_each_text(readers) AS reader(tag, name) JOIN pg_roles r ON rolname = reader.name
		WHERE rolcanlogin AND has_database_privilege(r.oid, current_database(), 'CONNECT')
		  AND has_schema_privilege(r.oid, (SELECT relnamespace FROM pg_class WHERE oid = base), 'USAGE');
	END IF;

	-- The log's statistics say nothing about its size at this moment.
	PERFORM set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true);

	-- A crash can take back changes that the worker saw when it read the rows, so
	-- their records have to be applied again.  Any crash resets the statistics.
	receipt := concat_ws(' ', signature, extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()));
	IF acknowledged IS NOT NULL AND receipt = read_under AND batches = new_batches - 1 THEN
		DELETE FROM %1$s.log l WHERE l.version = ANY (acknowledged);
		batches := new_batches;
		durable := true;
	END IF;

	-- This comes before reading: a writer that is gone by now has its records
	-- in the page.
	IF find_writers THEN
		writers := (%8$s);
	END IF;

	SELECT coalesce(max(l.version), 0) INTO last_version FROM %1$s.log l;
	IF last_version > after_version THEN
		RETURN QUERY
		SELECT p.kind, p.version, p.layout, p.old_row, p.new_row, p.run, p.xid, p.members, p.through_fdw,
			   NULL::"char", NULL, NULL::boolean, NULL, NULL::bigint, NULL::bigint,
			   NULL, NULL, NULL::boolean
		FROM (SELECT l.*, sum(coalesce(octet_length(l.old_row), 0) + coalesce(octet_length(l.new_row), 0))
						  OVER (ORDER BY l.version ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes
			  FROM %1$s.log l
			  WHERE l.version > after_version
			  ORDER BY l.version LIMIT 2000) p
		WHERE coalesce(p.bytes, 0) < 4 * 1024 * 1024;
		durable := true;
	END IF;

	-- A record can be visible before it is on disk.  Flushing this commit makes
	-- sure that no crash takes back one that the coordinator has acted on.
	IF durable OR lease NOT BETWEEN clock_timestamp() - interval '1 s' AND clock_timestamp() THEN
		UPDATE %1$s.state SET lease = clock_timestamp(), batches = batches;
		PERFORM set_config('synchronous_commit', CASE WHEN durable THEN 'local' ELSE 'off' END, true)
		WHERE NOT durable OR current_setting('synchronous_commit') = 'off';
	END IF;
	RETURN NEXT;
END $body$;
