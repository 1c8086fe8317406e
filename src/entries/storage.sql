-- Whether the seal $1 exists, and a description of where the tables $2 are
-- stored, which is null if one is missing.  Restoring a dump changes it, and
-- so does TRUNCATE.
SELECT EXISTS (SELECT FROM pg_class
               WHERE oid = to_regclass($1) AND relkind = 'r' AND pg_has_role(relowner, 'USAGE')),
       (SELECT (SELECT system_identifier FROM pg_control_system()) || ' ' ||
               coalesce(string_agg(filenode::text, ' ' ORDER BY name), '')
        FROM unnest($2::text[]) AS name, pg_relation_filenode(to_regclass(name)) AS filenode
        HAVING count(filenode) = count(*))
