-- What a capture's definition is to say about the coordinator that installs it:
--
--   fenced    The owners that take_over() has put out.
--   tenure
--     system, timeline   The owner's.
--     written   The latest timeline that has written.  Earlier ones are fenced.
--     lenders   The owners that this one has taken the place of without being
--               promoted, oldest first.  Until it writes, they can recall it.
--     former    The owner before this one.
--     since     The last version that was given out under that one.
--
-- The parameters are the definition so far or NULL, the coordinator's claim,
-- whether the log shows that the owner so far has written, whether this is
-- take_over(), and the last version.
SELECT jsonb_build_object(
	'fenced', to_jsonb(ARRAY(
		SELECT DISTINCT owner #>> '{}'
		FROM jsonb_path_query(jsonb_build_array($1->'fenced') || CASE WHEN $4 THEN jsonb_build_array(
				 $1->'owner', was->'former', was->'lenders') ELSE '[]' END, 'strict $.** ? (@.type() == "string")') AS owner
		WHERE owner <> $2->'owner' ORDER BY 1)),
	'tenure', jsonb_build_object(
		'system', $2->'system',
		'timeline', $2->'timeline',
		'written', CASE WHEN has_written THEN $2->'timeline'
						WHEN was->'system' = $2->'system' THEN was->CASE WHEN $3 THEN 'timeline' ELSE 'written' END
						ELSE '0' END,
		'lenders', to_jsonb(CASE
			WHEN has_written OR (was->'system' = $2->'system' AND was->'timeline' < $2->'timeline') THEN '{}'
			WHEN $2->>'owner' = ANY (lenders) THEN lenders[:array_position(lenders, $2->>'owner') - 1]
			WHEN succeeds THEN lenders || ($1->>'owner')
			ELSE lenders END),
		'former', CASE WHEN succeeds THEN $1->'owner' ELSE was->'former' END,
		'since', CASE WHEN succeeds THEN to_jsonb($5) ELSE was->'since' END))
FROM (SELECT $1->'tenure', $1->'owner' <> $2->'owner') AS d(was, succeeds),
	 LATERAL (SELECT ARRAY(SELECT jsonb_array_elements_text(was->'lenders') WHERE NOT $3),
					 $4 OR ($2->'has_written')::boolean OR $1->'coordinator' IS DISTINCT FROM $2->'coordinator'
					 OR ($3 AND NOT succeeds)) AS c(lenders, has_written)
