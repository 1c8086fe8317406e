-- How a coordinator stands with a capture, as a GiStanding.
--
--   definition    Names the owner.  tenure.sql says what else it has about that.
--   claim         What the coordinator says of itself; see lease.c.
--   renewed       When the lease was, in milliseconds; negated if it was given up.
--   has_written   The owner has, although the definition may not say so yet.
SELECT CASE
	WHEN claim->'coordinator' <> definition->'coordinator' THEN 'o'
	WHEN claim->'owner' = definition->'owner' THEN 'u'
	WHEN definition->'fenced' ? (claim->>'owner')
		 OR timeline < (tenure->>CASE WHEN has_written THEN 'timeline' ELSE 'written' END)::bigint THEN 'f'
	-- Nobody can renew a lease while the shard is down.
	WHEN greatest(to_timestamp(abs(renewed) / 1000.0), pg_postmaster_start_time())
		 < clock_timestamp() - (definition->>'lease')::interval THEN 'l'
	-- A mere copy that has waited beside the owner also waits out its restart.
	WHEN renewed < 0 AND (timeline > (tenure->>'timeline')::bigint OR tenure->'lenders' ? (claim->>'owner')
						  OR NOT (claim->'waits')::boolean) THEN 'l'
	WHEN timeline < (tenure->>'timeline')::bigint THEN 'n'
	WHEN timeline > (tenure->>'timeline')::bigint THEN 'e'
	ELSE 't' END
FROM (SELECT $1::jsonb, $2::jsonb, $3::bigint, $4::boolean) AS given(definition, claim, renewed, has_written),
	 LATERAL (SELECT definition->'tenure') AS t(tenure),
	 -- After pg_upgrade timelines are counted afresh.
	 LATERAL (SELECT CASE WHEN claim->'system' = tenure->'system' THEN (claim->>'timeline')::bigint END) AS c(timeline)
