-- How a coordinator stands with a capture, as a GiStanding.  The parameters:
--
--   $1  The capture's definition.  tenure.sql says what it has about the owner.
--   $2  The coordinator's claim, which lease.c makes.
--   $3  When the lease was renewed, in milliseconds; negated if it was given up.
--   $4  Whether the log shows that the owner has written.
SELECT CASE
	WHEN $2->'coordinator' <> $1->'coordinator' THEN 'o'
	WHEN $2->'owner' = $1->'owner' THEN 'u'
	WHEN $1->'fenced' ? ($2->>'owner')
		 OR timeline < (tenure->>CASE WHEN $4 THEN 'timeline' ELSE 'written' END)::bigint THEN 'f'
	-- Nobody can renew a lease while the shard is down.
	WHEN greatest(to_timestamp(abs($3) / 1000.0), pg_postmaster_start_time())
		 < clock_timestamp() - ($1->>'lease')::interval THEN 'l'
	-- A mere copy that has waited beside the owner also waits out its restart.
	WHEN $3 < 0 AND (timeline > (tenure->>'timeline')::bigint OR tenure->'lenders' ? ($2->>'owner')
					 OR NOT ($2->'waits')::boolean) THEN 'l'
	WHEN timeline < (tenure->>'timeline')::bigint THEN 'n'
	WHEN timeline > (tenure->>'timeline')::bigint THEN 'e'
	ELSE 't' END
FROM (SELECT $1->'tenure') AS t(tenure),
	 -- After pg_upgrade timelines are counted afresh.
	 LATERAL (SELECT CASE WHEN $2->'system' = tenure->'system' THEN ($2->>'timeline')::bigint END) AS c(timeline)
