-- The functions that the coordinator's writers call, as whatever role they
-- write as.  A template for format(); install.sql lists the arguments.
--
-- Only the owning coordinator knows the secret.  It keeps other sessions from
-- forging stamps, and from reading rows that they may only write.

-- Stamps and returns this transaction's new records, about 1 MB of them.  A last
-- row of kind 'm' says that there are more, and one of kind 'f' that the caller
-- is fenced.  The caller passes the chain's head, so that the function is not
-- even entered if there is none.
CREATE OR REPLACE FUNCTION global_index_shard.take_%1$s(
	secret bytea, by_run bigint, by_xid bigint, by_members integer[], lock_key integer, head tid)
RETURNS TABLE (kind "char", version bigint, layout text, old_row text, new_row text)
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $body$
DECLARE
	places tid[];
	ignored text;
BEGIN
	IF sha256(secret) IS DISTINCT FROM decode(%2$L::jsonb->>'owner', 'hex') THEN
		kind := 'f';
		RETURN NEXT;
		RETURN;
	END IF;

	-- The lock shows that this transaction is still open, should the
	-- coordinator's end before it.  And entries must not outlive their rows.
	ignored := pg_advisory_xact_lock_shared(%3$s, lock_key)::text;
	IF current_setting('synchronous_commit') = 'off' THEN
		ignored := set_config('synchronous_commit', 'local', true);
	END IF;

	-- Most statements change one row, and that needs no walk.
	UPDATE global_index_shard.log_%1$s l
	SET run = by_run, xid = by_xid, members = by_members
	WHERE l.ctid = head
	RETURNING l.previous, l.kind, l.version, l.layout, l.old_row, l.new_row
	INTO STRICT head, kind, version, layout, old_row, new_row;
	RETURN NEXT;

	IF head IS NOT NULL THEN
		WITH RECURSIVE walk (place, previous, room) AS (
			SELECT NULL::tid, head, 1024 * 1024
			UNION ALL
			SELECT step.* FROM walk w, LATERAL (
				SELECT l.ctid, l.previous,
					   w.room - 200 - coalesce(octet_length(l.old_row), 0) - coalesce(octet_length(l.new_row), 0)
				FROM global_index_shard.log_%1$s l WHERE l.ctid = w.previous OFFSET 0) step
			WHERE w.room > 0)
		SELECT array_agg(place), min(previous) FILTER (WHERE room <= 0) INTO places, head FROM walk;

		RETURN QUERY
		UPDATE global_index_shard.log_%1$s l
		SET run = by_run, xid = by_xid, members = by_members
		WHERE l.ctid = ANY (places)
		RETURNING l.kind, l.version, l.layout, l.old_row, l.new_row;
	END IF;

	ignored := set_config('global_index_shard.head_%1$s', coalesce(head::text, ''), true);
	IF head IS NOT NULL THEN
		RETURN QUERY VALUES ('m'::"char", NULL::bigint, NULL, NULL, NULL);
	END IF;
END $body$;

-- One page of the records that a transaction has taken so far
CREATE OR REPLACE FUNCTION global_index_shard.taken_%1$s(
	secret bytea, by_run bigint, by_xid bigint, after_version bigint)
RETURNS TABLE (kind "char", version bigint, layout text, old_row text, new_row text)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
	SELECT kind, version, layout, old_row, new_row
	FROM global_index_shard.log_%1$s
	WHERE version > after_version AND run = by_run AND xid = by_xid
		AND sha256(secret) = decode(%2$L::jsonb->>'owner', 'hex')
	ORDER BY version LIMIT 1000
$body$;

-- A digest that changes whenever the log may have missed a change of the given
-- columns: after a promotion, a rewrite of the table, or any change of its
-- triggers.  It ends in "r" if the table has row security, and is NULL while
-- the capture is damaged.
CREATE OR REPLACE FUNCTION global_index_shard.signature_%1$s(wanted integer[]) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan AS $body$
DECLARE
	definition CONSTANT jsonb := %2$L;
	base oid := to_regclass(definition->>'table');
	parts oid[] := ARRAY(SELECT base UNION SELECT relid FROM pg_partition_tree(base));
	triggers text[];
BEGIN
	SELECT array_agg(concat_ws(':', tgrelid, t.xmin, relfilenode) ORDER BY t.oid) INTO triggers
	FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid
	WHERE tgrelid = ANY (parts) AND tgname IN ('global_index_%1$s', 'global_index_%1$s_truncate')
		AND tgenabled = 'A' AND relkind IN ('r', 'p') AND relpersistence = 'p'
		AND NOT (relkind = 'r' AND relhassubclass AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid));

	IF cardinality(triggers) IS DISTINCT FROM cardinality(parts) + 1 OR EXISTS (
		SELECT FROM jsonb_to_recordset(definition->'columns') AS c(number integer, name name, shape text)
		WHERE number = ANY (wanted) AND shape IS DISTINCT FROM (
			SELECT concat_ws(':', attnum, atttypid, atttypmod, attcollation)
			FROM pg_attribute WHERE attrelid = base AND attname = name))
	THEN
		RETURN NULL;
	END IF;

	RETURN left(encode(sha256(convert_to(concat_ws(' ',
		definition->>'incarnation', triggers, left(pg_walfile_name(pg_current_wal_lsn()), 8),
		pg_relation_filenode('global_index_shard.log_%1$s')), 'UTF8')), 'hex'), 32)
		|| (SELECT CASE WHEN relrowsecurity THEN 'r' ELSE '' END FROM pg_class WHERE oid = base);
END $body$;

GRANT EXECUTE ON FUNCTION global_index_shard.take_%1$s, global_index_shard.taken_%1$s,
	global_index_shard.signature_%1$s TO PUBLIC;
