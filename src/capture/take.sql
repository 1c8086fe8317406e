-- The functions that the coordinator's writers call, as whatever role they
-- write as.  A template for format(); install.sql lists the arguments.
--
-- Only the owning coordinator knows the capture's secret.  It keeps other
-- sessions from forging stamps, and from reading rows that they may only write.
-- Even with it, a session gets no records but those of its own transaction.

-- Stamps and returns this transaction's new records, about 1 MB of them.  The
-- last row has a GiTakeStatus, then the labels of the other captures that have
-- records to take, and a text that changes with the table's unique indexes.
CREATE OR REPLACE FUNCTION %1$s.take(
	secret bytea, by_run bigint, by_xid bigint, by_members integer[], lock_key integer)
RETURNS TABLE (kind "char", version bigint, layout text, old_row text, new_row text)
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $body$
DECLARE
	head tid := nullif(current_setting('%1$s.head', true), '');
	status "char" := 'e';
	btrees text;
	places tid[];
	images text[];
	ignored text;
BEGIN
	-- The writer's lock has kept the triggers as they were during the write, so one
	-- that fired has seen it all, unless the table has partitions.  Otherwise
	-- ask the catalog.  There an xmax means that our snapshot may be outdated.
	IF %12$L OR (head IS NULL AND current_setting('%1$s.fired', true) IS DISTINCT FROM 'on') THEN
		SELECT CASE WHEN %9$s AND count(t.oid) = 2 * count(DISTINCT part.oid) + 2 THEN status ELSE 'u' END INTO status
		FROM (SELECT to_regclass(%2$L::jsonb->>'table')
			  UNION SELECT relid FROM pg_partition_tree(to_regclass(%2$L::jsonb->>'table'))) AS part(oid)
		LEFT JOIN pg_trigger t ON tgrelid = part.oid AND starts_with(tgname, 'global_index_%11$s')
			AND tgfoid = '%1$s.capture()'::regprocedure AND tgenabled = 'A' AND t.xmax = 0;
	END IF;

	IF head IS NOT NULL THEN
		IF sha256(secret) <> decode(%2$L::jsonb->>'key', 'hex') THEN
			status := 'f';
		ELSE
			-- The lock shows that this transaction is still open, should the
			-- coordinator's end before it.  And entries must not outlive their rows.
			ignored := pg_advisory_xact_lock_shared(%3$s, lock_key)::text;
			IF current_setting('synchronous_commit') = 'off' THEN
				ignored := set_config('synchronous_commit', 'local', true);
			END IF;

			-- Most statements change one row, and that needs no walk.
			UPDATE %1$s.log l SET run = by_run, xid = by_xid, members = by_members
			WHERE l.ctid = head AND l.origin = pg_current_xact_id()
			RETURNING l.previous, l.kind, l.version, l.layout, l.old_row, l.new_row, l.new_rows
			INTO STRICT head, kind, version, layout, old_row, new_row, images;
			IF images IS NULL THEN
				RETURN NEXT;
			ELSE
				RETURN QUERY SELECT kind, version, layout, old_row, unnest(images);
			END IF;

			IF head IS NOT NULL THEN
				WITH RECURSIVE walk (place, previous, room) AS (
					SELECT NULL::tid, head, 1024 * 1024
					UNION ALL
					SELECT step.* FROM walk w, LATERAL (
						SELECT l.ctid, l.previous,
							   w.room - 200 * coalesce(l.nrows, 1) - coalesce(pg_column_size(l.new_rows), 0)
									  - coalesce(octet_length(l.old_row), 0) - coalesce(octet_length(l.new_row), 0)
						FROM %1$s.log l WHERE l.ctid = w.previous OFFSET 0) step
					WHERE w.room > 0)
				SELECT array_agg(place), min(previous) FILTER (WHERE room <= 0) INTO places, head FROM walk;

				RETURN QUERY
				WITH stamped AS (
					UPDATE %1$s.log l SET run = by_run, xid = by_xid, members = by_members
					WHERE l.ctid = ANY (places) AND l.origin = pg_current_xact_id()
					RETURNING l.kind, l.version, l.layout, l.old_row, coalesce(l.new_rows, ARRAY[l.new_row]) AS new_rows)
				SELECT s.kind, s.version, s.layout, s.old_row, unnest(s.new_rows) FROM stamped s;
				IF head IS NOT NULL THEN
					status := 'm';
				END IF;
			END IF;
			ignored := set_config('%1$s.head', coalesce(head::text, ''), true);

			btrees := ARRAY(SELECT concat_ws(':', indexrelid, indisvalid, i.xmax) FROM pg_index i
							WHERE indrelid = to_regclass(%2$L::jsonb->>'table') AND indisunique)::text;
		END IF;
	END IF;

	kind := status;
	layout := set_config('global_index_shard.untaken',
						 replace(current_setting('global_index_shard.untaken', true), %2$L::jsonb->>'label', ''), true);
	old_row := btrees;
	new_row := NULL;
	RETURN NEXT;
END $body$;

-- One page of the records that this transaction has taken so far
CREATE OR REPLACE FUNCTION %1$s.taken(secret bytea, after_version bigint)
RETURNS TABLE (kind "char", version bigint, layout text, old_row text, new_row text)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
	SELECT kind, version, layout, old_row, unnest(coalesce(new_rows, ARRAY[new_row]))
	FROM (SELECT *, sum(coalesce(nrows, 1)) OVER (ORDER BY version) - coalesce(nrows, 1) AS rows_before FROM %1$s.log
		  WHERE version > after_version AND origin = pg_current_xact_id_if_assigned() AND run IS NOT NULL
			AND sha256(secret) = decode(%2$L::jsonb->>'key', 'hex')
		  ORDER BY version LIMIT 1000) page
	WHERE rows_before < 1000 ORDER BY version
$body$;
