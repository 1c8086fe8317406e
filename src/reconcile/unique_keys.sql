-- The unique keys of the table named $1, as row_key.h defines them: a row for
-- each column, in order.  The position counts from 0.
SELECT n AS position, a.attname, a.attnotnull, i.indisprimary
FROM pg_catalog.pg_index i
CROSS JOIN pg_catalog.generate_series(0, i.indnkeyatts - 1) n
JOIN pg_catalog.pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[n]
WHERE i.indrelid = $1::pg_catalog.regclass
  AND i.indisunique AND i.indimmediate AND i.indisvalid
  AND i.indpred IS NULL AND i.indexprs IS NULL
  AND NOT EXISTS (
	-- A column that the B-tree tells apart where its own equality would not
	SELECT
	FROM pg_catalog.generate_series(0, i.indnkeyatts - 1) m
	JOIN pg_catalog.pg_attribute b ON b.attrelid = i.indrelid AND b.attnum = i.indkey[m]
	JOIN pg_catalog.pg_opclass used ON used.oid = i.indclass[m]
	LEFT JOIN pg_catalog.pg_collation c ON c.oid = b.attcollation
	WHERE (NOT c.collisdeterministic AND c.oid <> i.indcollation[m])
	   OR NOT EXISTS (
		SELECT
		FROM pg_catalog.pg_amop its
		JOIN pg_catalog.pg_amop same ON same.amopopr = its.amopopr
		WHERE its.amopfamily = used.opcfamily AND its.amopstrategy = 3
		  AND its.amoplefttype = used.opcintype AND its.amoprighttype = used.opcintype
		  AND same.amopfamily = (
			SELECT opcfamily FROM pg_catalog.pg_opclass
			WHERE opcdefault AND opcmethod = used.opcmethod AND opcintype IN (b.atttypid, used.opcintype)
			ORDER BY opcintype = b.atttypid DESC LIMIT 1)))
ORDER BY i.indexrelid, n
