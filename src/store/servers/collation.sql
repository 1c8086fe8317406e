-- A collation, by OID, as the options of CREATE COLLATION, and the version of
-- the library behind it.  The catalog's columns differ between releases, so
-- they are read through JSON.
SELECT concat_ws(', ',
                 'provider = ' || CASE provider WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' ELSE 'libc' END,
                 CASE provider
                     WHEN 'c' THEN format('lc_collate = %L, lc_ctype = %L', lc_collate, lc_ctype)
                     ELSE format('locale = %L', locale)
                 END,
                 'rules = ' || quote_literal(rules),
                 'deterministic = ' || deterministic),
       coalesce(version, 'none')
FROM (SELECT c ->> 'collprovider', c ->> 'collcollate', c ->> 'collctype',
             coalesce(c ->> 'colllocale', c ->> 'colliculocale'), c ->> 'collicurules',
             collisdeterministic, pg_collation_actual_version(oid)
      FROM pg_collation, to_jsonb(pg_collation) AS c
      WHERE oid = $1::oid AND collprovider <> 'd'
      UNION ALL
      SELECT d ->> 'datlocprovider', d ->> 'datcollate', d ->> 'datctype',
             coalesce(d ->> 'datlocale', d ->> 'daticulocale'), d ->> 'daticurules',
             true, pg_database_collation_actual_version(oid)
      FROM pg_database, to_jsonb(pg_database) AS d
      WHERE datname = current_database() AND $1::oid = '"default"'::regcollation)
    AS found(provider, lc_collate, lc_ctype, locale, rules, deterministic, version)
