-- Makes or updates the capture of one table.  The request is a JSON object in
-- the setting global_index_shard.request, and the outcome goes into another.
DO $install$
DECLARE
	request CONSTANT jsonb := current_setting('global_index_shard.request');
	id CONSTANT text := request->>'id';
	home CONSTANT text := request->>'schema';
	old_timeout CONSTANT text := current_setting('lock_timeout');
	state_table text := home || '.state';
	log_table text := home || '.log';
	base regclass;
	base_owner oid;
	was jsonb;			-- the definition that is installed
	will jsonb;			-- and the one that is to be
	lease timestamptz;
	batches bigint;
	signature text;
	outcome text;
	migrating boolean;	-- the capture has format 1.0
	anew boolean;		-- nothing in the log is of any use
	columns jsonb;
	item record;
BEGIN
	PERFORM set_config('lock_timeout', request->>'lock_timeout', true),
			set_config('client_min_messages', 'warning', true);
	PERFORM pg_advisory_xact_lock((request->>'lock_class')::bigint);

	SELECT oid, relowner INTO base, base_owner FROM pg_class WHERE oid = to_regclass(request->>'table');

	-- Whoever may create in the schema can have us run their code.
	IF to_regnamespace(home) IS NOT NULL THEN
		FOR item IN
			SELECT rolname FROM pg_roles
			WHERE has_schema_privilege(oid, home, 'CREATE WITH GRANT OPTION')
			  AND NOT pg_has_role(oid, base_owner, 'USAGE') AND NOT pg_has_role(oid, current_user, 'USAGE')
		LOOP
			RAISE insufficient_privilege USING
				MESSAGE = format('schema %s belongs to role %I, which does not own table %s', home, item.rolname, base),
				DETAIL = 'A global index keeps the table''s change log in that schema.',
				HINT = 'Drop the schema, or give it and its objects to the table''s owner.';
		END LOOP;
	END IF;

	-- What others have put beside the captures of format 1.0 does not count.
	migrating := to_regclass(state_table) IS NULL AND (
		SELECT count(*) = 2 FROM pg_class
		WHERE relnamespace = to_regnamespace('global_index_shard') AND relname IN ('state_' || id, 'log_' || id)
		  AND (pg_has_role(relowner, base_owner, 'USAGE') OR pg_has_role(relowner, current_user, 'USAGE')));
	IF migrating THEN
		state_table := 'global_index_shard.state_' || id;
		log_table := 'global_index_shard.log_' || id;
	END IF;

	IF base IS NOT NULL AND to_regclass(state_table) IS NOT NULL AND to_regclass(log_table) IS NOT NULL THEN
		was := obj_description(to_regclass(state_table), 'pg_class');
		IF was->>'format' <> (CASE WHEN migrating THEN '1.0' ELSE request->>'format' END) THEN
			RAISE feature_not_supported USING
				MESSAGE = format('change log of table %s has the unknown format %s', base, was->>'format'),
				HINT = 'Install a newer version of global_index on the coordinator.';
		END IF;
		EXECUTE 'SELECT lease FROM ' || state_table INTO lease;
	END IF;

	outcome := CASE
		WHEN base IS NULL OR ((request->'only_migrate')::boolean AND NOT migrating) THEN 'missing'
		WHEN (request->'take_over')::boolean THEN 'installed'
		WHEN (request->'passive')::boolean THEN 'other'
		WHEN was IS NULL OR was ? 'retired' THEN 'installed'
		-- Another coordinator has no claim on a copy of its shard.
		WHEN was->'coordinator' <> request->'coordinator'
			 AND was->>'place' <> concat_ws(' ', to_regnamespace(home)::oid, to_regclass(log_table)::oid, current_database())
			THEN 'installed'
		WHEN was->'coordinator' <> request->'coordinator' OR was->'fenced' = request->'owner' THEN 'other'
		WHEN was->'owner' <> request->'owner'
			 AND lease >= clock_timestamp() - (was->>'lease')::interval THEN 'twin'
		WHEN was->'partition' NOT IN (request->'partition', request->'evict') THEN 'shared'
		ELSE 'installed' END;

	IF outcome = 'installed' THEN
		anew := was IS NULL OR was ? 'retired'
			OR was->'coordinator' <> request->'coordinator' OR was->'partition' <> request->'partition'
			OR (was->'owner' <> request->'owner' AND (request->'take_over')::boolean);
		IF NOT anew AND NOT migrating THEN
			anew := (SELECT count(to_regproc(home || '.' || name)) < 4 FROM unnest('{take,taken,signature,poll}'::text[]) name);
		END IF;
		IF NOT anew AND NOT migrating THEN
			EXECUTE format('SELECT %s.signature(%L::integer[]) IS NULL', home, request->>'numbers') INTO anew;
		END IF;
	END IF;

	IF outcome = 'installed' AND migrating AND NOT anew THEN
		-- Only the format changes, so that the signature still shows any damage.
		columns := was->'columns';
		outcome := 'migrated';
	ELSIF outcome = 'installed' THEN
		FOR item IN
			SELECT oid::regclass AS name FROM pg_class
			WHERE oid IN (SELECT base UNION SELECT relid FROM pg_partition_tree(base))
			  AND (relkind NOT IN ('r', 'p') OR relpersistence <> 'p'
				   OR (relkind = 'r' AND oid IN (SELECT inhparent FROM pg_inherits)))
		LOOP
			RAISE feature_not_supported USING
				MESSAGE = format('changes of relation %s cannot be recorded for a global index', item.name),
				DETAIL = 'It is not a table, is unlogged, or has inheritance children.',
				HINT = 'Point the foreign table at an ordinary or partitioned table that is logged.';
		END LOOP;

		-- The wanted columns, and unless the request is exact, those captured
		-- already: an index that is not committed yet may need them.
		FOR item IN
			SELECT DISTINCT ON (number) number, name, wanted, attgenerated,
				   concat_ws(':', attnum, atttypid, atttypmod, attcollation) AS shape
			FROM (SELECT *, true FROM jsonb_to_recordset(request->'columns') AS c(number integer, name text)
				  UNION ALL
				  SELECT *, false FROM jsonb_to_recordset(was->'columns') AS c(number integer, name text)
				  WHERE NOT (request->'exact')::boolean
					AND was->'coordinator' = request->'coordinator' AND was->'partition' = request->'partition'
				 ) AS c(number, name, wanted)
			LEFT JOIN pg_attribute ON attrelid = base AND attname = name::name
			ORDER BY number, wanted DESC
		LOOP
			IF item.attgenerated <> 'v' THEN
				columns := coalesce(columns, '[]') || (to_jsonb(item) - 'wanted' - 'attgenerated');
			ELSIF item.wanted AND item.attgenerated = 'v' THEN
				RAISE feature_not_supported USING
					MESSAGE = format('changes of virtual column %I of table %s cannot be recorded for a global index', item.name, base),
					DETAIL = 'A trigger does not see the value of a virtual generated column.',
					HINT = 'Make the column STORED on the shard, or index the expression that it is computed from.';
			ELSIF item.wanted THEN
				RAISE undefined_column USING
					MESSAGE = format('column %I of table %s does not exist', item.name, base),
					HINT = 'If it has another name on the shard, set the foreign table column''s option column_name.';
			END IF;
		END LOOP;
	END IF;

	IF columns IS NOT NULL THEN
		SELECT jsonb_object_agg(key, request->key) || jsonb_build_object(
				   'columns', columns,
				   'place', was->'place',
				   'readers', (SELECT concat(relacl, relrowsecurity, ARRAY(
					   SELECT has_schema_privilege(grantee, relnamespace, 'USAGE') FROM aclexplode(relacl))) FROM pg_class WHERE oid = base),
				   -- An owner that was put out on purpose does not return when the lease lapses.
				   'fenced', CASE WHEN (request->'take_over')::boolean AND was->'owner' <> request->'owner'
								  THEN was->'owner' ELSE was->'fenced' END,
				   'incarnation', CASE WHEN anew THEN gen_random_uuid()::text ELSE was->>'incarnation' END)
		INTO will
		FROM unnest('{format,table,coordinator,owner,key,lease,partition,source,label,guarded}'::text[]) key;
	END IF;

	IF will IS NOT NULL AND will IS DISTINCT FROM was THEN
		-- Wait for the writers whose records would lack something.
		IF anew OR migrating OR NOT was->'columns' @> columns
		   OR was->'owner' <> will->'owner' OR was->'guarded' <> will->'guarded' THEN
			EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', base);
		END IF;

		IF migrating THEN
			EXECUTE format(request->>'migration', home, id);
		ELSIF to_regnamespace(home) IS NULL THEN
			EXECUTE 'CREATE SCHEMA ' || home;
		ELSIF to_regclass(log_table) IS NOT NULL THEN
			-- A table cannot be altered while checks of our own records are due.
			BEGIN
				EXECUTE format('SET CONSTRAINTS %1$s.refuse IMMEDIATE; SET CONSTRAINTS %1$s.refuse DEFERRED', home);
			EXCEPTION WHEN undefined_object THEN
				NULL;
			END;
		END IF;
		state_table := home || '.state';
		log_table := home || '.log';

		IF anew THEN
			EXECUTE format(request->>'tables', home);
			PERFORM set_config(home || '.head', '', true),
					set_config('global_index_shard.untaken',
							   regexp_replace(current_setting('global_index_shard.untaken', true), id || '\S* ', '', 'g'), true);
		ELSIF was->'owner' <> will->'owner' THEN
			EXECUTE format('UPDATE %s SET lease = clock_timestamp()', state_table);
		END IF;

		-- A restored dump has other OIDs, and a database made from this one another name.
		will := will || jsonb_build_object('place', concat_ws(' ', home::regnamespace::oid, log_table::regclass::oid, current_database()));
		EXECUTE format('COMMENT ON TABLE %s IS %L', state_table, will);

		-- The bodies hold users' names, so they get quotes that nobody can guess.
		SELECT format(replace(request->>'functions', '$body$', format('$q%s$', translate(gen_random_uuid()::text, '-', ''))),
			-- 1 to 3: the schema, the definition, and the class of advisory locks
			home, will, request->>'lock_class',
			-- 4 to 6: the numbers of the columns, and their old and new values
			array_agg(number ORDER BY number),
			string_agg('OLD.' || quote_ident(name), ', ' ORDER BY number),
			string_agg('NEW.' || quote_ident(name), ', ' ORDER BY number),
			-- 7: the settings that their text depends on
			CASE WHEN NOT bool_and(atttypid = ANY ('{bool,int2,int4,int8,numeric,text,varchar,bpchar,uuid}'::regtype[]))
				 THEN 'SET datestyle = ISO SET intervalstyle = postgres SET extra_float_digits = 3' END,
			-- 8, 13: the queries of writers.sql and deferred.sql
			request->>'writers',
			-- 9: is this the capture that was installed, and not a copy?
			format('%L::regnamespace::oid = %L AND %L::regclass::oid = %L AND current_database() = %L',
				   home, home::regnamespace::oid, log_table, log_table::regclass::oid, current_database()),
			-- 10: given that an update changes some column, does it change a guarded one?
			CASE WHEN bool_and(is_guarded) THEN 'true' WHEN NOT bool_or(is_guarded) THEN 'false'
				 ELSE format('ROW(%s)::text COLLATE "C" <> ROW(%s)::text',
							 string_agg('OLD.' || quote_ident(name), ', ' ORDER BY number) FILTER (WHERE is_guarded),
							 string_agg('NEW.' || quote_ident(name), ', ' ORDER BY number) FILTER (WHERE is_guarded)) END,
			-- 11, 12: the id, and whether the table has partitions
			id, (SELECT relkind = 'p' FROM pg_class WHERE oid = base),
			request->>'deferred') AS command
		INTO item
		FROM jsonb_to_recordset(columns) AS c(number integer, name text)
		JOIN pg_attribute ON attrelid = base AND attname = name::name,
		LATERAL (SELECT number = ANY ((request->>'guarded')::integer[])) AS g(is_guarded);
		EXECUTE item.command;

		IF anew THEN
			-- Another table may have had this name, and still have the triggers.
			FOR item IN
				SELECT tgname, tgrelid::regclass FROM pg_trigger
				WHERE tgfoid = to_regprocedure(home || '.capture()') AND tgrelid <> base AND tgparentid = 0
			LOOP
				EXECUTE format('DROP TRIGGER %I ON %s', item.tgname, item.tgrelid);
			END LOOP;
			EXECUTE format($triggers$
				CREATE OR REPLACE TRIGGER global_index_%2$s AFTER INSERT OR UPDATE OR DELETE ON %3$s
					FOR EACH ROW EXECUTE FUNCTION %1$s.capture();
				CREATE OR REPLACE TRIGGER global_index_%2$s_truncate AFTER TRUNCATE ON %3$s
					EXECUTE FUNCTION %1$s.capture();
				ALTER TABLE %3$s ENABLE ALWAYS TRIGGER global_index_%2$s,
					ENABLE ALWAYS TRIGGER global_index_%2$s_truncate
			$triggers$, home, id, base);
		END IF;
		IF anew OR migrating THEN
			EXECUTE format($triggers$
				CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON %1$s.log
					INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.checked) EXECUTE FUNCTION %1$s.refuse();
				ALTER TABLE %1$s.log ENABLE ALWAYS TRIGGER refuse
			$triggers$, home);
		END IF;
		EXECUTE format(request->>'privileges', home, base::oid);
	END IF;

	IF outcome = 'installed' THEN
		EXECUTE format('SELECT %s.signature(%L::integer[]), (SELECT batches FROM %s)', home, request->>'numbers', state_table)
		INTO signature, batches;
	END IF;
	PERFORM set_config('lock_timeout', old_timeout, true),
			set_config('global_index_shard.outcome', jsonb_build_object(
				'outcome', outcome, 'signature', signature, 'batches', coalesce(batches, 0),
				'partition', was->'partition', 'source', was->'source')::text, true);
EXCEPTION WHEN lock_not_available THEN
	RAISE lock_not_available USING
		MESSAGE = format('could not lock table %s on its shard within %s ms', request->>'table', request->>'lock_timeout'),
		DETAIL = 'A global index has to wait for the transactions that are writing to the table.',
		HINT = 'Try again when they have ended, or raise lock_timeout.';
END $install$;

SELECT * FROM jsonb_to_record(current_setting('global_index_shard.outcome')::jsonb)
	AS outcome(outcome text, signature text, batches bigint, partition bigint, source text)
