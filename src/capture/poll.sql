-- The functions that the coordinator's worker calls.  A template for format();
-- install.sql lists the arguments.

CREATE OR REPLACE FUNCTION %1$s.renew(owner text) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $body$
	SELECT setval('%1$s.lease', (extract(epoch FROM clock_timestamp()) * 1000)::bigint) WHERE owner = %2$L::jsonb->>'owner'
$body$;

CREATE OR REPLACE FUNCTION %1$s.release(owner text) RETURNS bigint
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $body$
	SELECT setval('%1$s.lease', -last_value) FROM %1$s.lease WHERE last_value > 0 AND owner = %2$L::jsonb->>'owner'
$body$;

-- Deletes the records that were acknowledged, renews the lease, and returns one
-- page of records, followed by a row that has only the later fields.  Anybody
-- but the owner learns only its standing, and so does an owner that rests.  For
-- each version, "acknowledged" has the positions in its bundle that have to stay.
--
-- A scan of the log has to step over the records of open transactions, and over
-- deleted ones.  The bookmark, which one poll hands to a later one, says where
-- there is no need to look again.  It describes a snapshot:
--
--   low, high     The versions that were visible lay between these.
--   open          For each transaction in progress, a version below all of its.
--   unlisted      The same for all from the snapshot's xmax on.
--   xid, reached  That poll's own transaction, and the last version given out
--                 before it.  A transaction has its ID before it makes a record,
--                 so those with a higher ID make only higher versions.
--
-- A record that is visible now was so then, or its transaction has ended since.
CREATE OR REPLACE FUNCTION %1$s.poll(
	claim jsonb, wanted integer[], guarded integer[],
	acknowledged jsonb, read_under text, new_batches bigint,
	after_version bigint, find_writers boolean, readers jsonb, last_bookmark jsonb)
RETURNS TABLE (kind "char", version bigint, layout text, old_row text, new_row text,
			   run bigint, xid bigint, members integer[], through_fdw boolean,
			   standing "char", signature text, as_wanted boolean,
			   writers text, batches bigint, last_version bigint,
			   receipt text, grants text, defers boolean, bookmark jsonb, former_run_start bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET jit = off AS $body$
#variable_conflict use_variable
DECLARE
	definition CONSTANT jsonb := %2$L;
	base CONSTANT oid := to_regclass(definition->>'table');
	tenure CONSTANT jsonb := definition->'tenure';
	now CONSTANT bigint := extract(epoch FROM clock_timestamp()) * 1000;
	lease CONSTANT bigint := (SELECT last_value FROM %1$s.lease);
	-- The definition does not say yet that the owner has written.
	on_trial CONSTANT boolean := tenure->'lenders' <> '[]' OR tenure->'written' < tenure->'timeline';
	has_written boolean := false;
	is_new_run boolean;
	durable boolean := false;
	reached CONSTANT bigint := (SELECT last_value - (NOT is_called)::integer FROM %1$s.log_version_seq);
	history text;
	low bigint;
	high bigint;
	unlisted bigint;
	open jsonb;
BEGIN
	IF on_trial THEN
		has_written := EXISTS (SELECT FROM %1$s.log l WHERE l.version > (tenure->>'since')::bigint AND l.run IS NOT NULL);
	END IF;

	IF claim->'owner' <> definition->'owner' THEN
		EXECUTE %14$L INTO standing USING definition, claim, lease, has_written;
		-- Two that each asked for what they gave up would take turns for ever.
		IF standing IN ('t', 'e') AND tenure->'lenders' ? (claim->>'owner') AND NOT (claim->'gave_way')::boolean THEN
			PERFORM setval('%1$s.recall', now);
		END IF;
		RETURN NEXT;
		RETURN;
	END IF;

	standing := CASE WHEN (claim->'rests')::boolean THEN 'z' ELSE 'u' END;
	IF on_trial THEN
		has_written := has_written OR (claim->'has_written')::boolean;
		IF NOT has_written AND tenure->'lenders' <> '[]'
		   AND (SELECT to_timestamp(last_value / 1000.0) FROM %1$s.recall) > clock_timestamp() - (definition->>'lease')::interval THEN
			standing := 'r';
		END IF;
	END IF;
	IF (claim->'rests')::boolean THEN
		PERFORM %1$s.release(claim->>'owner');
	END IF;
	IF standing <> 'u' THEN
		RETURN NEXT;
		RETURN;
	END IF;

	-- A crash empties the tables if they are unlogged.
	IF NOT EXISTS (SELECT FROM %1$s.state) THEN
		LOCK TABLE %1$s.state IN EXCLUSIVE MODE;
		INSERT INTO %1$s.state (batches, generation, survivors)
		SELECT 0, gen_random_uuid(), ARRAY(SELECT transaction FROM pg_prepared_xacts WHERE database = current_database())
		WHERE NOT EXISTS (SELECT FROM %1$s.state);
	END IF;

	SELECT s.batches, s.run_start IS DISTINCT FROM (claim->>'started')::bigint,
		   CASE s.run_start WHEN (claim->>'started')::bigint THEN s.former_run_start ELSE s.run_start END
	INTO batches, is_new_run, former_run_start FROM %1$s.state s;

	signature := %1$s.signature(wanted);
	IF signature IS NULL THEN
		RETURN NEXT;
		RETURN;
	END IF;

	SELECT wanted::text = %4$L AND guarded::text = definition->>'guarded' AND NOT has_written AND NOT EXISTS (%15$s)
		   AND concat(relacl, relrowsecurity, ARRAY(
			   SELECT has_schema_privilege(grantee, relnamespace, 'USAGE') FROM aclexplode(relacl))) = definition->>'readers'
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
		DELETE FROM %1$s.log l
		WHERE l.version = ANY (ARRAY(SELECT a.key::bigint FROM jsonb_each(acknowledged) a WHERE a.value = '[]'));
		UPDATE %1$s.log l SET (nrows, new_rows) = (
			SELECT count(*), array_agg(u.image ORDER BY u.place) FROM unnest(l.new_rows) WITH ORDINALITY AS u(image, place)
			WHERE u.place IN (SELECT jsonb_array_elements(acknowledged->l.version::text)::bigint))
		WHERE l.version = ANY (ARRAY(SELECT a.key::bigint FROM jsonb_each(acknowledged) a WHERE a.value <> '[]'));
		batches := new_batches;
		durable := true;
	END IF;

	-- This comes before reading: a writer that is gone by now has its records
	-- in the page.
	IF find_writers THEN
		writers := (%8$s);
	END IF;

	-- After a restart, versions and transaction IDs can be given out again.
	history := concat_ws(' ', receipt, extract(epoch FROM pg_postmaster_start_time()));
	IF last_bookmark->>'history' = history AND (last_bookmark->>'reached')::bigint <= reached THEN
		low := last_bookmark->>'low';
		high := last_bookmark->>'high';
		unlisted := last_bookmark->>'unlisted';
	ELSE
		last_bookmark := NULL;
		unlisted := 0;
	END IF;

	-- This has to be one statement, and so one snapshot.
	SELECT least((SELECT l.version FROM %1$s.log l WHERE l.version BETWEEN low AND high ORDER BY 1 LIMIT 1),
				 (SELECT l.version FROM %1$s.log l WHERE l.version > ended.above ORDER BY 1 LIMIT 1)),
		   greatest((SELECT l.version FROM %1$s.log l WHERE l.version BETWEEN low AND high ORDER BY 1 DESC LIMIT 1),
					(SELECT l.version FROM %1$s.log l WHERE l.version > ended.above ORDER BY 1 DESC LIMIT 1)),
		   (SELECT coalesce(jsonb_object_agg(x, coalesce(last_bookmark->'open'->x::text, to_jsonb(unlisted))), '{}')
			FROM pg_snapshot_xip(pg_current_snapshot()) x),
		   CASE WHEN (last_bookmark->>'xid')::xid8 < pg_snapshot_xmax(pg_current_snapshot())
				THEN (last_bookmark->>'reached')::bigint ELSE unlisted END
	INTO low, high, open, unlisted
	FROM (SELECT least(unlisted, min(o.value::bigint)) FROM jsonb_each(last_bookmark->'open') o
		  WHERE pg_visible_in_snapshot(o.key::xid8, pg_current_snapshot())) AS ended(above);

	-- The page's snapshot is newer, but it goes no higher.  So a record that is
	-- new in it was made before the last snapshot, when the records before it of
	-- the same row were committed already: the page has those too.
	last_version := coalesce(high, 0);
	IF last_version > after_version THEN
		RETURN QUERY
		SELECT p.kind, p.version, p.layout, p.old_row, unnest(coalesce(p.new_rows, ARRAY[p.new_row])),
			   p.run, p.xid, p.members, p.through_fdw,
			   NULL::"char", NULL, NULL::boolean, NULL, NULL::bigint, NULL::bigint,
			   NULL, NULL, NULL::boolean, NULL::jsonb, NULL::bigint
		FROM (SELECT l.*, sum(coalesce(l.nrows, 1)) OVER earlier AS rows_before,
					 sum(coalesce(octet_length(l.old_row), 0) + coalesce(octet_length(l.new_row), 0)
						 + coalesce(pg_column_size(l.new_rows), 0)) OVER earlier AS bytes_before
			  FROM %1$s.log l
			  WHERE l.version BETWEEN greatest(low, after_version + 1) AND high
			  WINDOW earlier AS (ORDER BY l.version ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
			  ORDER BY l.version LIMIT 2000) p
		WHERE coalesce(p.rows_before < 2000 AND p.bytes_before < 4 * 1024 * 1024, true);
		durable := true;
	END IF;

	-- A record can be visible before it is on disk.  Flushing this commit makes
	-- sure that no crash takes back one that the coordinator has acted on.  And
	-- only a poll that has a transaction ID can move the bookmark.
	IF durable OR is_new_run OR reached > unlisted OR lease NOT BETWEEN now - 1000 AND now THEN
		PERFORM setval('%1$s.lease', now);
		UPDATE %1$s.state
		SET batches = batches, run_start = (claim->>'started')::bigint, former_run_start = former_run_start
		WHERE durable OR is_new_run;
		PERFORM set_config('synchronous_commit', CASE WHEN durable THEN 'local' ELSE 'off' END, true)
		WHERE NOT durable OR current_setting('synchronous_commit') = 'off';
	END IF;
	bookmark := jsonb_build_object('history', history, 'low', low, 'high', high, 'open', open, 'unlisted', unlisted,
								   'xid', pg_current_xact_id_if_assigned(), 'reached', reached);
	RETURN NEXT;
END $body$;
