-- Has the table named $1 a B-tree that begins with $2?  A partial one counts if
-- $3 is true.  Casts and parentheses are ignored, since the shard's columns may
-- have other types than the foreign table's.
SELECT EXISTS (
	SELECT
	FROM pg_catalog.pg_index i
	JOIN pg_catalog.pg_class c ON c.oid = i.indexrelid
	JOIN pg_catalog.pg_am a ON a.oid = c.relam,
	(VALUES ('::[a-z]+( varying)?|[()[:space:]]')) AS noise(pattern)
	WHERE i.indrelid = $1::pg_catalog.regclass
	  AND a.amname = 'btree' AND i.indisvalid
	  AND (i.indpred IS NULL OR $3::boolean)
	  AND pg_catalog.regexp_replace(pg_catalog.pg_get_indexdef(i.indexrelid, 1, false), pattern, '', 'g') =
		  pg_catalog.regexp_replace($2::text, pattern, '', 'g'))
