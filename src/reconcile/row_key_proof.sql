-- Does a unique index of table $1 show that no two rows agree in columns $2?
-- The index of a parent says nothing about the rows of its inheritors.
SELECT EXISTS (
    SELECT
    FROM pg_catalog.pg_index i
    JOIN pg_catalog.pg_class c ON c.oid = i.indrelid
    WHERE c.oid = $1::pg_catalog.regclass
      AND (c.relkind = 'p' OR NOT c.relhassubclass)
      AND i.indisunique AND i.indisvalid AND i.indpred IS NULL
      AND (i.indkey::pg_catalog.int2[])[0:i.indnkeyatts - 1] <@ ARRAY(
          SELECT attnum
          FROM pg_catalog.pg_attribute
          WHERE attrelid = c.oid AND attname = ANY ($2::pg_catalog.name[])))
