-- Of some row versions that a fresh snapshot shows, the numbers of those that
-- this transaction has deleted or replaced, and with "certain" false, of those
-- that it may have.  Also of those that look like its own.
--
-- Our snapshot lacks such a version, but also one that was committed after it.
-- A snapshot does not list subtransactions, so between its bounds only the
-- commit of an older transaction leaves open which it is.
SELECT number - 1, superseded IS NOT NULL AS certain
FROM ROWS FROM (unnest($1::oid[]), unnest($2::tid[]), unnest($3::xid[]), unnest($4::xid[]))
       WITH ORDINALITY AS version (relid, place, creator, ender, number),
     pg_current_snapshot() AS snapshot,
     LATERAL (SELECT coalesce(
       (SELECT age(t.xmin) <= 0 FROM %s t
        WHERE t.ctid = version.place AND t.tableoid = version.relid),
       CASE WHEN ender = '0'::xid THEN false
            WHEN ender = pg_current_xact_id_if_assigned()::xid THEN true
            WHEN age(creator) <= age(pg_snapshot_xmax(snapshot)::xid) THEN false
            WHEN creator IN (SELECT x::xid FROM pg_snapshot_xip(snapshot) x) THEN false
            WHEN NOT EXISTS (SELECT FROM pg_snapshot_xip(snapshot) x
                             WHERE age(x::xid) > age(creator)
                               AND pg_xact_status(x) = 'committed') THEN true
       END) OFFSET 0) AS verdict (superseded)
WHERE superseded IS NOT false
