-- One line for each fact about the objects that the extension has made in a
-- database, be that a coordinator, a shard or an index server.
SET search_path = pg_catalog;

WITH schemas AS (SELECT * FROM pg_namespace WHERE starts_with(nspname, 'global_index')),
	 functions AS (SELECT * FROM pg_proc WHERE pronamespace IN (SELECT oid FROM schemas)),
	 relations AS (SELECT * FROM pg_class
				   WHERE relnamespace IN (SELECT oid FROM schemas)
					  OR relam = (SELECT oid FROM pg_am WHERE amname = 'global')),
	 objects (class, id, owner, acl) AS (
		SELECT tableoid, oid, nspowner, coalesce(nspacl, acldefault('n', nspowner))
		FROM pg_namespace WHERE oid IN (SELECT oid FROM schemas)
		UNION ALL
		SELECT tableoid, oid, proowner, coalesce(proacl, acldefault('f', proowner))
		FROM pg_proc WHERE oid IN (SELECT oid FROM functions)
		UNION ALL
		SELECT tableoid, oid, relowner,
			   coalesce(relacl, acldefault(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", relowner))
		FROM pg_class WHERE oid IN (SELECT oid FROM relations)),
	 facts (fact) AS (
		SELECT concat_ws(' ', pg_describe_object(class, id, 0), 'of', owner::regrole,
						 ARRAY(SELECT unnest(acl)::text ORDER BY 1),
						 obj_description(id, class::regclass::name))
		FROM objects
		UNION ALL
		SELECT concat_ws(' ', 'extension', extname, extversion, extconfig::regclass[], extcondition)
		FROM pg_extension WHERE extname = 'global_index'
		UNION ALL
		-- Whether a table's row type is a member too depends on the server, and on pg_upgrade.
		SELECT 'member ' || pg_describe_object(classid, objid, 0)
		FROM pg_depend JOIN pg_extension e ON refclassid = e.tableoid AND refobjid = e.oid
		WHERE extname = 'global_index' AND deptype = 'e'
		  AND (classid, objid) NOT IN (SELECT classid, objid FROM pg_depend WHERE deptype = 'i' AND classid = 'pg_type'::regclass)
		UNION ALL
		SELECT pg_get_functiondef(oid) FROM functions
		UNION ALL
		SELECT concat_ws(' ', 'relation', oid::regclass, relkind, relreplident,
						 -- Entries on an index server are not written again to change this
						 CASE WHEN relname !~ '^entries_[0-9a-f]{12}_' THEN relpersistence END,
						 relrowsecurity, relforcerowsecurity,
						 -- 1.0 did not record whether a row key was given, so its label counts instead
						 ARRAY(SELECT o FROM unnest(reloptions) o WHERE o !~ '^row_key=' ORDER BY 1),
						 (SELECT label FROM pg_seclabel WHERE objoid = r.oid),
						 pg_get_viewdef(oid), regexp_replace(pg_get_indexdef(oid), ' WITH \(.*?\)', ''),
						 ARRAY(SELECT concat_ws(' ', attname, format_type(atttypid, atttypmod), attcollation::regcollation,
												attnotnull, attidentity, attstorage, attacl, pg_get_expr(adbin, adrelid))
							   FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
							   WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum))
		FROM relations r
		UNION ALL
		SELECT concat_ws(' ', 'constraint on', conrelid::regclass, pg_get_constraintdef(oid))
		FROM pg_constraint WHERE conrelid IN (SELECT oid FROM relations)
		UNION ALL
		SELECT concat_ws(' ', 'policy', policyname, 'on', tablename, permissive, roles, cmd, qual, with_check)
		FROM pg_policies WHERE schemaname IN (SELECT nspname FROM schemas)
		UNION ALL
		SELECT concat_ws(' ', pg_get_triggerdef(oid), tgenabled, tgisinternal)
		FROM pg_trigger WHERE tgfoid IN (SELECT oid FROM functions))
SELECT regexp_replace(fact, '\s+', ' ', 'g') FROM facts;
