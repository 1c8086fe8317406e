-- Takes back what other roles were given on a schema and its objects, as by
-- ALTER DEFAULT PRIVILEGES
DO $$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', object,
                               CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (SELECT 'SCHEMA {schema}', nspowner, nspacl
              FROM pg_namespace WHERE nspname = '{schema}'
              UNION ALL
              SELECT 'TABLE ' || oid::regclass::text, relowner, relacl
              FROM pg_class WHERE relnamespace = '{schema}'::regnamespace
              UNION ALL
              SELECT 'FUNCTION ' || oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner))
              FROM pg_proc WHERE pronamespace = '{schema}'::regnamespace) AS own(object, owner, acl),
             aclexplode(acl)
        WHERE grantee <> owner
    LOOP
        EXECUTE command;
    END LOOP;
END $$
