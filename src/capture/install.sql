-- Makes or updates the capture of one table.  The request is a JSON object in
-- the setting global_index_shard.request, and the outcome goes into another.
DO $install$
DECLARE
	request CONSTANT jsonb := current_setting('global_index_shard.request');
	id CONSTANT text := request->>'id';
	home CONSTANT text := request->>'schema';
	claim CONSTANT jsonb := request->'claim';
	server_version CONSTANT integer := current_setting('server_version_num');
	-- It is several times faster to record all of an INSERT's rows at once.  But a
	-- statement trigger misses the rows that come through a parent table, and those of
	-- a subscription, whose worker has no query.  Both triggers ask this, so nothing may
	-- change its answer during a statement.  A client's port spares us a copy of its query.
	by_row CONSTANT text := 'pg_catalog.pg_partition_root(%s) IS NOT NULL '
		'OR (pg_catalog.inet_client_port() IS NULL AND pg_catalog.current_query() IS NULL)';
	old_timeout CONSTANT text := current_setting('lock_timeout');
	state_table text := home || '.state';
	log_table text := home || '.log';
	base regclass;
	base_owner oid;
	was jsonb;			-- the definition that is installed
	will jsonb;			-- and the one that is to be
	lease bigint;
	has_written boolean := false;	-- the owner so far, as the log shows
	standing text;
	ownership jsonb;
	last_version bigint;
	batches bigint;
	leap bigint := 0;	-- by which the count of batches was raised
	persistence text;	-- that the tables have to be given
	signature text;
	outcome text;
	migrating boolean;	-- the capture has format 1.0
	anew boolean;		-- nothing in the log is of any use
	file text;
	make_triggers text;
	find_triggers text;
	triggers text[];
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
		IF migrating THEN
			EXECUTE 'SELECT extract(epoch FROM lease) * 1000 FROM ' || state_table INTO lease;
		ELSIF to_regclass(home || '.lease') IS NOT NULL THEN
			EXECUTE format('SELECT last_value FROM %s.lease', home) INTO lease;
		END IF;
		IF was->'tenure'->'lenders' <> '[]' OR was->'tenure'->'written' < was->'tenure'->'timeline' THEN
			EXECUTE format('SELECT EXISTS (SELECT FROM %s WHERE version > $1 AND run IS NOT NULL)', log_table)
			INTO has_written USING (was->'tenure'->>'since')::bigint;
		END IF;
		EXECUTE request->>'standing' INTO standing USING was, claim, lease, has_written;
	END IF;

	outcome := CASE
		WHEN base IS NULL OR ((request->'only_migrate')::boolean AND NOT migrating) THEN 'missing'
		WHEN (request->'take_over')::boolean THEN 'installed'
		WHEN (request->'passive')::boolean THEN 'other'
		WHEN was IS NULL OR was ? 'retired' THEN 'installed'
		-- Another coordinator has no claim on a copy of its shard.
		WHEN standing = 'o'
			 AND was->>'place' <> concat_ws(' ', to_regnamespace(home)::oid, to_regclass(log_table)::oid, current_database())
			THEN 'installed'
		WHEN standing NOT IN ('u', 'l') THEN 'other'
		WHEN was->'partition' NOT IN (request->'partition', request->'evict') THEN 'shared'
		ELSE 'installed' END;

	IF outcome = 'installed' THEN
		anew := was IS NULL OR was ? 'retired'
			OR standing = 'o' OR was->'partition' <> request->'partition'
			OR (standing <> 'u' AND (request->'take_over')::boolean);
		IF NOT anew AND NOT migrating THEN
			anew := (SELECT count(to_regproc(home || '.' || name)) < 4 FROM unnest('{take,taken,signature,poll}'::text[]) name)
				OR lease IS NULL OR to_regclass(home || '.recall') IS NULL;
		END IF;
		IF NOT anew AND NOT migrating THEN
			EXECUTE format('SELECT %s.signature(%L::integer[]) IS NULL', home, request->>'numbers') INTO anew;

			-- The coordinator may have gone back to before it dropped an index.
			anew := anew OR EXISTS (
				SELECT FROM jsonb_to_recordset(request->'columns') AS c(number integer, relied_on boolean)
				WHERE relied_on AND NOT was->'columns' @> jsonb_build_array(jsonb_build_object('number', number)));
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
		-- already: an index that is not committed yet may need them.  An enum's
		-- labels are part of the shape where the coordinator takes them for text.
		FOR item IN
			SELECT DISTINCT ON (number) number, name, wanted, attgenerated,
				   concat_ws(':', attnum, atttypid, atttypmod, attcollation, (
					   SELECT 'e' || sum(hashtext(concat(e.oid, ' ', enumlabel))) FROM pg_type t, pg_enum e
					   WHERE built_in AND t.oid = atttypid AND enumtypid IN (t.oid, typbasetype, typelem))) AS shape
			FROM (SELECT *, true FROM jsonb_to_recordset(request->'columns') AS c(number integer, name text, built_in boolean)
				  UNION ALL
				  SELECT number, name, shape LIKE '%:e%', false
				  FROM jsonb_to_recordset(was->'columns') AS c(number integer, name text, shape text)
				  WHERE NOT (request->'exact')::boolean
					AND standing <> 'o' AND was->'partition' = request->'partition'
				 ) AS c(number, name, built_in, wanted)
			LEFT JOIN pg_attribute ON attrelid = base AND attname = name::name
			ORDER BY number, wanted DESC
		LOOP
			-- The table may have been altered since we found the capture intact, and the
			-- signature has to show that.  So a recorded shape can only gain an enum's labels.
			item.shape := coalesce((
				SELECT shape FROM jsonb_to_recordset(was->'columns') AS c(number integer, name text, shape text)
				WHERE NOT anew AND number = item.number AND name = item.name
				  AND NOT starts_with(item.shape, shape || ':e')), item.shape);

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
		-- No take of the former owner may follow this.
		IF standing <> 'u' THEN
			EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', base);
			last_version := CASE WHEN NOT anew THEN pg_sequence_last_value(pg_get_serial_sequence(log_table, 'version')) END;
		END IF;
		EXECUTE request->>'tenure' INTO ownership
		USING CASE WHEN NOT was ? 'retired' THEN was END, claim, has_written,
			  (request->'take_over')::boolean, coalesce(last_version, 0);

		-- The change moves the records, of which a writer knows the places.
		IF (request->'exact')::boolean THEN
			EXECUTE format(request->>'persistence', home) INTO persistence;
		END IF;

		SELECT jsonb_object_agg(key, (request || claim)->key) || ownership || jsonb_build_object(
				   'columns', columns,
				   'place', was->'place',
				   'readers', (SELECT concat(relacl, relrowsecurity, ARRAY(
					   SELECT has_schema_privilege(grantee, relnamespace, 'USAGE') FROM aclexplode(relacl))) FROM pg_class WHERE oid = base),
				   'replaced', coalesce(CASE WHEN NOT anew THEN was->'replaced' END, '{}'),
				   'incarnation', CASE WHEN anew THEN gen_random_uuid()::text ELSE was->>'incarnation' END)
		INTO will
		FROM unnest('{format,table,coordinator,owner,key,lease,partition,source,label,guarded}'::text[]) key;
	END IF;

	IF will IS NOT NULL AND (will IS DISTINCT FROM was OR persistence IS NOT NULL) THEN
		-- Wait for the writers whose records would lack something.
		IF anew OR migrating OR persistence IS NOT NULL
		   OR NOT was->'columns' @> columns OR was->'guarded' <> will->'guarded' THEN
			EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', base);
		END IF;

		-- Before these minor releases a transition table can lack the rows of a MERGE,
		-- or keeps its table from being attached as a partition.
		SELECT CASE WHEN relkind = 'r' AND server_version >= ALL (
						SELECT fixed FROM unnest('{140019,150016,160012,170008,180002}'::integer[]) fixed
						WHERE fixed / 10000 = server_version / 10000)
			THEN format(request->>'triggers', home, id, base, format('%s.is_by_row(%L)', home, oid), 'REFERENCING NEW TABLE AS inserted')
			ELSE format(request->>'triggers', home, id, base, 'true', 'WHEN (false)') END
		INTO make_triggers FROM pg_class WHERE oid = base;
		find_triggers := format(request->>'working_triggers', home, id, request->>'table');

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
		END IF;
		IF anew OR migrating THEN
			EXECUTE format(request->>'state', home, format(by_row, 'base'));
			EXECUTE format(request->>'persistence', home) INTO persistence;
		END IF;

		-- Format 1.0 had one trigger for rows, and one for TRUNCATE.
		IF migrating AND NOT anew THEN
			EXECUTE find_triggers INTO triggers;
		END IF;
		IF cardinality(triggers) = (SELECT greatest(count(*), 1) + 1 FROM pg_partition_tree(base)) THEN
			EXECUTE make_triggers;
			EXECUTE format($$SELECT $1 || jsonb_build_object('replaced', jsonb_build_object((%s)::text, $2::text))$$, find_triggers)
			INTO will USING will, triggers;
		END IF;

		IF persistence IS NOT NULL THEN
			file := pg_relation_filenode(log_table);
			EXECUTE format('ALTER TABLE %1$s.log SET %2$s; ALTER TABLE %1$s.state SET %2$s', home, persistence);
			IF NOT anew THEN
				will := will || jsonb_build_object('replaced', (will->'replaced') - file || jsonb_build_object(
					pg_relation_filenode(log_table), coalesce(was->'replaced'->>file, file)));
			END IF;

			-- From PostgreSQL 15 on, the sequences have followed their tables.
			FOR item IN
				SELECT oid::regclass AS name FROM pg_class
				WHERE relnamespace = home::regnamespace AND relkind = 'S' AND relpersistence = 'u'
			LOOP
				EXECUTE format('ALTER SEQUENCE %s SET LOGGED', item.name);
			END LOOP;
		END IF;

		IF anew THEN
			EXECUTE format('INSERT INTO %s VALUES (0)', state_table);
		ELSIF standing <> 'u' THEN
			-- Twins count on from the same number.  With a leap, none can take
			-- another's batches for its own.
			leap := (request->>'leap')::bigint;
			EXECUTE format('UPDATE %s SET batches = batches + $1', state_table) USING leap;
		END IF;
		IF anew OR migrating OR standing <> 'u' THEN
			PERFORM setval(home || '.lease', (extract(epoch FROM clock_timestamp()) * 1000)::bigint);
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
			request->>'deferred',
			-- 14, 15: the queries of standing.sql and persistence.sql
			request->>'standing', format(request->>'persistence', home),
			-- 16: the values of a row "i" of the transition table
			string_agg('i.' || quote_ident(name), ', ' ORDER BY number),
			-- 17, 18: the query of working_triggers.sql, and is an INSERT recorded row by row?
			find_triggers, format(by_row, 'TG_RELID')) AS command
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
			EXECUTE make_triggers;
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
				'partition', was->'partition', 'source', was->'source', 'standing', standing, 'leap', leap)::text, true);
EXCEPTION WHEN lock_not_available THEN
	IF EXISTS (SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database
			   WHERE datname = current_database() AND relation = base AND pid IS NULL) THEN
		RAISE lock_not_available USING
			MESSAGE = format('could not lock table %s on its shard, where a prepared transaction has it', request->>'table'),
			HINT = 'See the view global_index.prepared_transactions, or pg_prepared_xacts on the shard.';
	END IF;
	RAISE lock_not_available USING
		MESSAGE = format('could not lock table %s on its shard within %s ms', request->>'table', request->>'lock_timeout'),
		DETAIL = 'A global index has to wait for the transactions that are writing to the table.',
		HINT = 'Try again when they have ended, or raise lock_timeout.';
END $install$;

SELECT * FROM jsonb_to_record(current_setting('global_index_shard.outcome')::jsonb)
	AS outcome(outcome text, signature text, batches bigint, partition bigint, source text, standing text, leap bigint)
