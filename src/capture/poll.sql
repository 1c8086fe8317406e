-- The function that the coordinator's worker calls.  A template for format();
-- install.sql lists the arguments.
--
-- Deletes the records that were acknowledged, renews the lease, and returns one
-- page of records, followed by a row that has only the later fields.
CREATE OR REPLACE FUNCTION global_index_shard.poll_%1$s(
	coordinator text, owner text, wanted integer[], refuse boolean,
	acknowledged bigint[], read_under text, new_batches bigint,
	after_version bigint, find_writers boolean)
RETURNS TABLE (kind "char", version bigint, layout text, old_row text, new_row text,
			   run bigint, xid bigint, members integer[], through_fdw boolean,
			   ownership "char", signature text, as_wanted boolean,
			   writers text, batches bigint, last_version bigint)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET jit = off AS $body$
#variable_conflict use_variable
DECLARE
	definition CONSTANT jsonb := %2$L;
	lease timestamptz;
	durable boolean := false;
BEGIN
	SELECT s.lease, s.batches INTO STRICT lease, batches FROM global_index_shard.state_%1$s s;
	ownership := CASE WHEN owner = definition->>'owner' THEN 'u'
					  WHEN coordinator <> definition->>'coordinator' OR owner = definition->>'fenced' THEN 'o'
					  WHEN lease < clock_timestamp() - (definition->>'lease')::interval THEN 'l'
					  ELSE 't' END;
	IF ownership <> 'u' THEN
		RETURN NEXT;
		RETURN;
	END IF;

	signature := global_index_shard.signature_%1$s(wanted);
	SELECT wanted::text = %4$L AND refuse = (definition->'refuse')::boolean
		   AND concat(relacl, relrowsecurity) = definition->>'readers'
	INTO as_wanted FROM pg_class WHERE oid = to_regclass(definition->>'table');

	-- The log's statistics say nothing about its size at this moment.
	PERFORM set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true);

	IF acknowledged IS NOT NULL AND signature = read_under AND batches = new_batches - 1 THEN
		DELETE FROM global_index_shard.log_%1$s l WHERE l.version = ANY (acknowledged);
		batches := new_batches;
		durable := true;
	END IF;

	-- This comes before reading: a writer that is gone by now has its records
	-- in the page.
	IF find_writers THEN
		writers := (%8$s);
	END IF;

	SELECT coalesce(max(l.version), 0) INTO last_version FROM global_index_shard.log_%1$s l;
	IF last_version > after_version THEN
		RETURN QUERY
		SELECT p.kind, p.version, p.layout, p.old_row, p.new_row, p.run, p.xid, p.members, p.through_fdw,
			   NULL::"char", NULL, NULL::boolean, NULL, NULL::bigint, NULL::bigint
		FROM (SELECT l.*, sum(coalesce(octet_length(l.old_row), 0) + coalesce(octet_length(l.new_row), 0))
						  OVER (ORDER BY l.version ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes
			  FROM global_index_shard.log_%1$s l
			  WHERE l.version > after_version
			  ORDER BY l.version LIMIT 2000) p
		WHERE coalesce(p.bytes, 0) < 4 * 1024 * 1024;
		durable := true;
	END IF;

	-- A record can be visible before it is on disk.  Flushing this commit makes
	-- sure that no crash takes back one that the coordinator has acted on.
	IF durable OR lease NOT BETWEEN clock_timestamp() - interval '1 s' AND clock_timestamp() THEN
		UPDATE global_index_shard.state_%1$s SET lease = clock_timestamp(), batches = batches;
		PERFORM set_config('synchronous_commit', CASE WHEN durable THEN 'local' ELSE 'off' END, true)
		WHERE NOT durable OR current_setting('synchronous_commit') = 'off';
	END IF;
	RETURN NEXT;
END $body$;

REVOKE ALL ON FUNCTION global_index_shard.poll_%1$s FROM PUBLIC;
