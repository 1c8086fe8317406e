-- One look at many idle captures, which says for each whether poll() would have
-- anything new to tell, and otherwise renews its lease.  A template for
-- psprintf(), whose argument is the query of deferred.sql.
--
-- $1 has for each capture its schema, its table, the bookmark of a poll that found
-- the log empty, the digest under which that poll's answer holds, and the moment
-- of the last glance, if that found it quiet.  The result has the present digest,
-- whether the capture is quiet, and this moment.
--
-- A moment stands for the transactions that have ended.  While it stays the same,
-- nothing has changed on the whole server, and nothing else is looked at.
--
-- The digest has to change with all that poll() and signature() read, apart from
-- the log.  It has the versions of catalog rows, which is cheaper than to
-- interpret them.  Replacing a function replaces its rows in pg_depend, so those
-- tell of a new owner.
WITH present AS MATERIALIZED (
	SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint AS now,
		concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()),
				  pg_is_in_recovery(), current_user) AS run,
		ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot()))::text AS open,
		pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS next
), server AS MATERIALIZED (
	SELECT hashtextextended(concat_ws(' ', (SELECT run FROM present), (%s),
		(SELECT xmin FROM pg_database WHERE datname = current_database()),
		(SELECT sum(hashtext(concat(oid, rolname, rolsuper, rolinherit, rolcanlogin))) FROM pg_roles),
		ARRAY(SELECT xmin FROM pg_auth_members), ARRAY(SELECT xmin FROM pg_enum),
		ARRAY(SELECT transaction FROM pg_prepared_xacts WHERE prepared < pg_stat_get_bgwriter_stat_reset_time())), 0) AS digest
), capture AS MATERIALIZED (
	SELECT c.*, still, CASE WHEN still THEN known ELSE hashtextextended(concat_ws(' ',
		pg_sequence_last_value(to_regclass(home || '.recall')),
		(SELECT xmin FROM pg_namespace WHERE oid = to_regnamespace(home)),
		ARRAY(SELECT concat(xmin, CASE classid WHEN 'pg_class'::regclass THEN (SELECT xmin FROM pg_class WHERE oid = objid) END)
			  FROM pg_depend WHERE refclassid = 'pg_namespace'::regclass AND refobjid = to_regnamespace(home)),
		ARRAY(WITH RECURSIVE part(relid) AS (
				  SELECT to_regclass(base)::oid
				  UNION ALL
				  SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = relid)) FROM part)
			  SELECT (SELECT concat(oid, ' ', xmin, ' ', (SELECT xmin FROM pg_namespace WHERE oid = relnamespace),
									ARRAY(SELECT xmin FROM pg_trigger WHERE tgrelid = relid),
									ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = relid AND attnum > 0))
					  FROM pg_class WHERE oid = relid)
			  FROM part)), (SELECT digest FROM server)) END AS digest,
		CASE WHEN NOT still THEN coalesce(pg_sequence_last_value(to_regclass(home || '.log_version_seq')), 0) END AS reached,
		to_regclass(home || '.lease') AS lease
	FROM ROWS FROM (jsonb_to_recordset($1::jsonb) AS (home text, base text, bookmark jsonb, known bigint, moment bigint))
		 WITH ORDINALITY AS c,
		 LATERAL (SELECT moment IS NOT DISTINCT FROM (SELECT hashtextextended(run || open, next) FROM present)) AS s(still)
), verdict AS MATERIALIZED (
	-- No version has been given out since, and no transaction that may have an
	-- earlier one has ended.
	SELECT ordinality, digest, CASE
		WHEN (still OR (digest = known AND (bookmark->>'reached')::bigint = reached AND (bookmark->>'unlisted')::bigint >= reached
			  AND NOT EXISTS (SELECT FROM jsonb_each(bookmark->'open') o
							  WHERE o.value::bigint < reached AND pg_visible_in_snapshot(o.key::xid8, pg_current_snapshot()))
			  )) IS NOT TRUE THEN false
		WHEN pg_sequence_last_value(lease) BETWEEN (SELECT now - 1000 FROM present) AND (SELECT now FROM present) THEN true
		ELSE setval(lease, (SELECT now FROM present)) IS NOT NULL END AS quiet
	FROM capture
)
-- Renewing gives this transaction an ID, whose end is no news.
SELECT digest, quiet, (
	SELECT hashtextextended(run || open, next + (own IS NOT DISTINCT FROM next)::integer)
	FROM present, (SELECT pg_current_xact_id_if_assigned()::text::bigint, count(*) FROM verdict HAVING count(*) > 0) AS renewal(own))
FROM verdict ORDER BY ordinality
