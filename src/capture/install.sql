-- Makes or updates the capture of one table.  The request is a JSON object in
-- the setting global_index_shard.request, and the outcome goes into another.
DO $install$
DECLARE
	request CONSTANT jsonb := current_setting('global_index_shard.request');
	id CONSTANT text := request->>'id';
	log_table CONSTANT text := 'global_index_shard.log_' || id;
	state_table CONSTANT text := 'global_index_shard.state_' || id;
	old_timeout CONSTANT text := current_setting('lock_timeout');
	base regclass;
	was jsonb;			-- the definition that is installed
	will jsonb;			-- and the one that is to be
	lease timestamptz;
	batches bigint;
	signature text;
	outcome text;
	anew boolean;		-- nothing in the log is of any use
	columns jsonb;
	item record;
BEGIN
	PERFORM set_config('lock_timeout', request->>'lock_timeout', true),
			set_config('client_min_messages', 'warning', true);
	PERFORM pg_advisory_xact_lock((request->>'lock_class')::bigint);

	SELECT oid INTO base FROM pg_class WHERE oid = to_regclass(request->>'table');
	IF to_regclass(state_table) IS NOT NULL AND to_regclass(log_table) IS NOT NULL THEN
		was := obj_description(to_regclass(state_table), 'pg_class');
	END IF;

	IF base IS NOT NULL AND was IS NOT NULL THEN
		IF was->>'format' <> request->>'format' THEN
			RAISE feature_not_supported USING
				MESSAGE = format('change log of table %s has the unknown format %s', base, was->>'format'),
				HINT = 'Install a newer version of global_index on the coordinator.';
		END IF;
		IF EXISTS (SELECT FROM pg_class c, pg_class b
				   WHERE c.oid IN (to_regclass(state_table), to_regclass(log_table)) AND b.oid = base
					 AND c.relowner <> to_regrole(quote_ident(current_user))
					 AND NOT pg_has_role(c.relowner, b.relowner, 'USAGE')) THEN
			RAISE insufficient_privilege USING
				MESSAGE = format('change log of table %s belongs to a role that does not own the table', base),
				HINT = format('Give the objects in schema global_index_shard whose names end in %s to the table''s owner, or drop them.', id);
		END IF;
		EXECUTE 'SELECT lease FROM ' || state_table INTO lease;
	END IF;

	outcome := CASE
		WHEN base IS NULL THEN 'missing'
		WHEN (request->'take_over')::boolean THEN 'installed'
		WHEN (request->'passive')::boolean THEN 'other'
		WHEN was IS NULL OR was ? 'retired' THEN 'installed'
		WHEN was->'coordinator' <> request->'coordinator' OR was->'fenced' = request->'owner' THEN 'other'
		WHEN was->'owner' <> request->'owner'
			 AND lease >= clock_timestamp() - (was->>'lease')::interval THEN 'twin'
		WHEN was->'partition' NOT IN (request->'partition', request->'evict') THEN 'shared'
		ELSE 'installed' END;

	IF outcome = 'installed' THEN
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
			SELECT DISTINCT ON (number) number, name, wanted,
				   concat_ws(':', attnum, atttypid, atttypmod, attcollation) AS shape, attnum
			FROM (SELECT *, true FROM jsonb_to_recordset(request->'columns') AS c(number integer, name text)
				  UNION ALL
				  SELECT *, false FROM jsonb_to_recordset(was->'columns') AS c(number integer, name text)
				  WHERE NOT (request->'exact')::boolean
					AND was->'coordinator' = request->'coordinator' AND was->'partition' = request->'partition'
				 ) AS c(number, name, wanted)
			LEFT JOIN pg_attribute ON attrelid = base AND attname = name::name
			ORDER BY number, wanted DESC
		LOOP
			IF item.attnum IS NOT NULL THEN
				columns := coalesce(columns, '[]') || (to_jsonb(item) - 'wanted' - 'attnum');
			ELSIF item.wanted THEN
				RAISE undefined_column USING
					MESSAGE = format('column %I of table %s does not exist', item.name, base),
					HINT = 'If it has another name on the shard, set the foreign table column''s option column_name.';
			END IF;
		END LOOP;

		anew := was IS NULL OR was ? 'retired'
			OR was->'coordinator' <> request->'coordinator' OR was->'partition' <> request->'partition'
			OR (was->'owner' <> request->'owner' AND (request->'take_over')::boolean)
			OR (SELECT count(to_regproc(format('global_index_shard.%s_%s', name, id))) < 4
				FROM unnest('{take,taken,signature,poll}'::text[]) name);
		IF NOT anew THEN
			EXECUTE format('SELECT global_index_shard.signature_%s(%L) IS NULL', id, request->>'numbers') INTO anew;
		END IF;

		SELECT jsonb_object_agg(key, request->key) || jsonb_build_object(
				   'columns', columns,
				   'readers', (SELECT concat(relacl, relrowsecurity) FROM pg_class WHERE oid = base),
				   -- An owner that was put out on purpose does not return when the lease lapses.
				   'fenced', CASE WHEN (request->'take_over')::boolean AND was->'owner' <> request->'owner'
								  THEN was->'owner' ELSE was->'fenced' END,
				   'incarnation', CASE WHEN anew THEN gen_random_uuid()::text ELSE was->>'incarnation' END)
		INTO will
		FROM unnest('{format,table,coordinator,owner,lease,partition,source,refuse}'::text[]) key;
	END IF;

	IF outcome = 'installed' AND will IS DISTINCT FROM was THEN
		-- Wait for the writers whose records would lack something.
		IF anew OR NOT was->'columns' @> columns OR was->'owner' <> will->'owner' OR was->'refuse' <> will->'refuse' THEN
			EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', base);
		END IF;
		IF anew THEN
			EXECUTE request->>'schema';
			EXECUTE format(request->>'tables', id);
			PERFORM set_config('global_index_shard.head_' || id, '', true);
		ELSIF was->'owner' <> will->'owner' THEN
			EXECUTE format('UPDATE %s SET lease = clock_timestamp()', state_table);
		END IF;
		EXECUTE format('COMMENT ON TABLE %s IS %L', state_table, will);

		-- The bodies hold users' names, so they get quotes that nobody can guess.
		SELECT format(replace(request->>'functions', '$body$', format('$q%s$', translate(gen_random_uuid()::text, '-', ''))),
			id,															-- 1
			will,														-- 2
			request->>'lock_class',										-- 3
			array_agg(number ORDER BY number),							-- 4
			string_agg('OLD.' || quote_ident(name), ', ' ORDER BY number),	-- 5
			string_agg('NEW.' || quote_ident(name), ', ' ORDER BY number),	-- 6
			CASE WHEN NOT bool_and(atttypid = ANY ('{bool,int2,int4,int8,numeric,text,varchar,bpchar,uuid}'::regtype[]))
				 THEN 'SET datestyle = ISO SET intervalstyle = postgres SET extra_float_digits = 3' END,	-- 7
			request->>'writers') AS command								-- 8
		INTO item
		FROM jsonb_to_recordset(columns) AS c(number integer, name text)
		JOIN pg_attribute ON attrelid = base AND attname = name::name;
		EXECUTE item.command;

		IF anew THEN
			-- Another table may have had this name, and still have the triggers.
			FOR item IN
				SELECT tgname, tgrelid::regclass FROM pg_trigger
				WHERE tgfoid = to_regproc('global_index_shard.capture_' || id) AND tgrelid <> base AND tgparentid = 0
			LOOP
				EXECUTE format('DROP TRIGGER %I ON %s', item.tgname, item.tgrelid);
			END LOOP;
			EXECUTE format($triggers$
				CREATE OR REPLACE TRIGGER global_index_%1$s AFTER INSERT OR UPDATE OR DELETE ON %2$s
					FOR EACH ROW EXECUTE FUNCTION global_index_shard.capture_%1$s();
				CREATE OR REPLACE TRIGGER global_index_%1$s_truncate AFTER TRUNCATE ON %2$s
					EXECUTE FUNCTION global_index_shard.capture_%1$s();
				ALTER TABLE %2$s ENABLE ALWAYS TRIGGER global_index_%1$s,
					ENABLE ALWAYS TRIGGER global_index_%1$s_truncate;
				CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON global_index_shard.log_%1$s
					INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.previous IS NULL)
					EXECUTE FUNCTION global_index_shard.refuse_%1$s()
			$triggers$, id, base);
		END IF;
		IF anew OR was->'refuse' <> will->'refuse' THEN
			EXECUTE format('ALTER TABLE %s %s TRIGGER refuse', log_table,
						   CASE WHEN (will->'refuse')::boolean THEN 'ENABLE ALWAYS' ELSE 'DISABLE' END);
		END IF;

		-- Whoever can dump the table can dump its log, and nobody else reads it.
		FOR item IN
			SELECT DISTINCT c.oid = base AS is_reader,
				   CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
			FROM pg_class c, aclexplode(relacl)
			WHERE (c.oid = to_regclass(log_table) AND grantee <> relowner)
			   OR (c.oid = base AND privilege_type = 'SELECT'
				   AND (NOT relrowsecurity OR grantee IN (SELECT oid FROM pg_roles WHERE rolbypassrls)))
			ORDER BY is_reader
		LOOP
			EXECUTE format(CASE WHEN item.is_reader THEN 'GRANT SELECT ON %s TO %s' ELSE 'REVOKE ALL ON %s FROM %s' END,
						   log_table, item.role);
		END LOOP;
	END IF;

	IF outcome = 'installed' THEN
		EXECUTE format('SELECT global_index_shard.signature_%s(%L), (SELECT batches FROM %s)',
					   id, request->>'numbers', state_table)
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
