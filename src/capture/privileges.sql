-- Settles who may use a capture's objects, whatever default privileges gave
-- them.  A template for format(), whose arguments are the capture's schema and
-- the OID of its table.
DO $privileges$
DECLARE
	home CONSTANT oid := '%1$s'::regnamespace;
	keeper CONSTANT regrole := (SELECT nspowner FROM pg_namespace WHERE oid = home);
	base CONSTANT pg_class := (SELECT c FROM pg_class c WHERE oid = %2$s);
	object record;
	role text;
BEGIN
	FOR object IN
		SELECT 'SCHEMA' AS kind, '%1$s' AS name, nspowner AS owner, nspacl AS acl
		FROM pg_namespace WHERE oid = home
		UNION ALL
		SELECT CASE relkind WHEN 'r' THEN 'TABLE' ELSE 'SEQUENCE' END, oid::regclass::text, relowner, relacl
		FROM pg_class WHERE relnamespace = home AND relkind IN ('r', 'S')
		UNION ALL
		SELECT 'FUNCTION', oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner))
		FROM pg_proc WHERE pronamespace = home
	LOOP
		FOR role IN
			SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
			FROM aclexplode(object.acl) WHERE grantee NOT IN (object.owner, coalesce(keeper, object.owner))
		LOOP
			EXECUTE concat_ws(' ', 'REVOKE ALL ON', object.kind, object.name, 'FROM', role, 'CASCADE');
		END LOOP;
		-- A schema's owner can replace what is in it.  A sequence follows its table.
		IF object.owner <> keeper AND object.kind <> 'SEQUENCE' THEN
			EXECUTE concat_ws(' ', 'ALTER', object.kind, object.name, 'OWNER TO', keeper);
		END IF;
	END LOOP;

	GRANT USAGE ON SCHEMA %1$s TO PUBLIC;
	GRANT SELECT ON %1$s.state, %1$s.log_version_seq, %1$s.lease, %1$s.recall TO PUBLIC;
	GRANT EXECUTE ON FUNCTION %1$s.take, %1$s.taken, %1$s.signature, %1$s.is_by_row TO PUBLIC;

	-- Whoever can dump the table can dump its log, and nobody else reads it.
	FOR role IN
		SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
		FROM aclexplode(base.relacl)
		WHERE privilege_type = 'SELECT' AND has_schema_privilege(grantee, base.relnamespace, 'USAGE')
		  AND (NOT base.relrowsecurity OR grantee IN (SELECT oid FROM pg_roles WHERE rolbypassrls))
	LOOP
		EXECUTE 'GRANT SELECT ON %1$s.log TO ' || role;
	END LOOP;

	-- Only row security stops pg_read_all_data.
	IF base.relrowsecurity <> (SELECT relrowsecurity FROM pg_class WHERE oid = '%1$s.log'::regclass) THEN
		EXECUTE concat_ws(' ', 'ALTER TABLE %1$s.log',
						  CASE WHEN base.relrowsecurity THEN 'ENABLE' ELSE 'DISABLE' END, 'ROW LEVEL SECURITY');
	END IF;
END $privileges$
