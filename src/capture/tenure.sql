-- What a capture's definition is to say about the coordinator that installs it:
--
--   fenced    The owners that take_over() has put out.
--   tenure
--     system, timeline   The owner's.
--     written   The latest timeline that has written.  Earlier ones are fenced.
--     lenders   The owners that this one has taken the place of without being
--               promoted, oldest first.  Until it writes, they can recall it.
--     former    The owner before this one.
--     since     The last version of the log that was given out under that one.
--
-- The first three parameters mean what they do in standing.sql, but the
-- definition is NULL if there is none yet.
SELECT jsonb_build_object(
	'fenced', to_jsonb(ARRAY(
		SELECT DISTINCT owner #>> '{}'
		FROM jsonb_path_query(
				 jsonb_build_array(definition->'fenced', CASE WHEN takes_over THEN
					 jsonb_build_array(definition->'owner', was->'former', was->'lenders') END),
				 'strict $.** ? (@.type() == "string")') AS owner
		WHERE owner <> claim->'owner' ORDER BY 1)),
	'tenure', jsonb_build_object(
		'system', claim->'system',
		'timeline', claim->'timeline',
		'written', CASE WHEN is_settled THEN claim->'timeline'
						WHEN was->'system' = claim->'system' THEN was->CASE WHEN has_written THEN 'timeline' ELSE 'written' END
						ELSE '0' END,
		'lenders', to_jsonb(CASE
			WHEN is_settled OR (was->'system' = claim->'system' AND was->'timeline' < claim->'timeline') THEN '{}'
			WHEN claim->>'owner' = ANY (lenders) THEN lenders[:array_position(lenders, claim->>'owner') - 1]
			WHEN succeeds THEN lenders || (definition->>'owner')
			ELSE lenders END),
		'former', CASE WHEN succeeds THEN definition->'owner' ELSE was->'former' END,
		'since', CASE WHEN succeeds THEN to_jsonb(last_version) ELSE was->'since' END))
FROM (SELECT $1::jsonb, $2::jsonb, $3::boolean, $4::boolean, $5::bigint)
		 AS given(definition, claim, has_written, takes_over, last_version),
	 LATERAL (SELECT definition->'tenure', definition->'owner' <> claim->'owner') AS d(was, succeeds),
	 LATERAL (SELECT ARRAY(SELECT jsonb_array_elements_text(was->'lenders') WHERE NOT has_written),
					 takes_over OR (claim->'has_written')::boolean OR (has_written AND NOT succeeds)
					 OR definition->'coordinator' IS DISTINCT FROM claim->'coordinator') AS c(lenders, is_settled)
