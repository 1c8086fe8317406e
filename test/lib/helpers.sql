-- Functions for tests, loaded into the coordinator's database by setup.sql and
-- by GlobalIndex::Cluster.  They are on the search path, in schema "regress".

CREATE SCHEMA regress;
GRANT USAGE ON SCHEMA regress TO PUBLIC;
CREATE EXTENSION postgres_fdw;
CREATE EXTENSION dblink SCHEMA regress;
ALTER DATABASE :"DBNAME" SET search_path = public, regress;
SET search_path = regress;

-- The helpers' own way to each shard, which outlives changes to its server.
CREATE TABLE shards (name text PRIMARY KEY, conninfo text NOT NULL);

-- Makes a foreign server, with a mapping for the current user.
CREATE FUNCTION add_server(name text, host text, port text, dbname text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('CREATE SERVER %I FOREIGN DATA WRAPPER postgres_fdw
					OPTIONS (host %L, port %L, dbname %L)', name, host, port, dbname);
	EXECUTE format('CREATE USER MAPPING FOR CURRENT_USER SERVER %I', name);
	INSERT INTO regress.shards
	VALUES (name, format('host=%L port=%L dbname=%L user=%L application_name=regress',
						 host, port, dbname, current_user));
END $$;

-- Makes the database regress_shard_<name> on this server, and a foreign server.
CREATE FUNCTION add_shard(name text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	host text := split_part(current_setting('unix_socket_directories'), ',', 1);
	port text := current_setting('port');
	dbname text := 'regress_shard_' || name;
BEGIN
	PERFORM regress.dblink_exec(
		format('host=%L port=%L dbname=postgres user=%L', host, port, current_user),
		format('CREATE DATABASE %I TEMPLATE template0 STRATEGY file_copy ENCODING UTF8 LOCALE "C"', dbname));
	PERFORM regress.add_server(name, host, port, dbname);
END $$;

CREATE FUNCTION conninfo(shard text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = regress AS $$
DECLARE
	result text;
BEGIN
	SELECT s.conninfo INTO STRICT result FROM shards s WHERE s.name = shard;
	RETURN result;
END $$;

-- Runs and commits statements straight on a shard; the last returns no rows.
CREATE FUNCTION on_shard(shard text, statements text) RETURNS text
LANGUAGE sql SECURITY DEFINER SET search_path = regress
RETURN dblink_exec(conninfo(shard), statements);

-- The rows of a one-column query, asked straight on a shard.
CREATE FUNCTION ask_shard(shard text, query text) RETURNS SETOF text
LANGUAGE sql SECURITY DEFINER SET search_path = regress AS $$
	SELECT * FROM dblink(conninfo(shard), query) AS answer(value text)
$$;

-- The schema that holds the change log of a table on a shard.
CREATE FUNCTION capture_schema(shard text, shard_table text) RETURNS text
RETURN (SELECT ask_shard(shard, format(
	$$SELECT DISTINCT pronamespace::regnamespace FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid
	  WHERE tgrelid = %L::regclass AND tgname ~ '^global_index'$$, shard_table)));

-- Waits until a query gives true.  The caller must be in READ COMMITTED.
CREATE PROCEDURE wait_until(condition text, timeout interval DEFAULT '60s')
LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz := clock_timestamp() + timeout;
	met bool;
BEGIN
	LOOP
		PERFORM pg_stat_clear_snapshot();
		EXECUTE format('SELECT (%s)', condition) INTO met;
		EXIT WHEN met;
		IF clock_timestamp() > deadline THEN
			RAISE 'timed out waiting for: %', condition;
		END IF;
		-- A snapshot kept while waiting could hold up what is waited for.
		COMMIT;
		PERFORM pg_sleep(0.01);
	END LOOP;
END $$;

-- Waits until every index can vouch for every partition.
CREATE PROCEDURE wait_ready() LANGUAGE plpgsql AS $$
BEGIN
	CALL regress.wait_until(
		$q$NOT EXISTS (SELECT FROM global_index.watermarks WHERE state <> 'ready')$q$);
END $$;

-- Waits until every index also holds all that has been committed anywhere.
CREATE PROCEDURE wait_applied() LANGUAGE plpgsql AS $$
BEGIN
	CALL regress.wait_until(format(
		$q$NOT EXISTS (SELECT FROM global_index.watermarks
					   WHERE state <> 'ready' OR watermark < %L)$q$, clock_timestamp()));
END $$;

-- Waits until a shard's log is empty.  Until then a record can be applied again.
CREATE PROCEDURE wait_trimmed(shard text, shard_table text DEFAULT 't') LANGUAGE plpgsql AS $$
BEGIN
	CALL regress.wait_until(format($q$NOT EXISTS (SELECT regress.ask_shard(%L, 'SELECT version FROM %s.log'))$q$,
								   shard, regress.capture_schema(shard, shard_table)));
END $$;

-- contacted() names the shards on which a coordinator's session has started a
-- statement since mark(), by the shards' own account.  The background worker
-- has another application name, and does not count.
CREATE FUNCTION mark() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	PERFORM set_config('regress.mark', extract(epoch FROM clock_timestamp())::text, false);
END $$;

CREATE FUNCTION contacted() RETURNS text[]
LANGUAGE sql SECURITY DEFINER SET search_path = regress AS $$
	SELECT coalesce(array_agg(name ORDER BY name), '{}')
	FROM shards
	WHERE EXISTS (SELECT FROM ask_shard(name, format(
		$q$SELECT pid FROM pg_stat_activity
		   WHERE datname = current_database()
			 AND application_name IN ('postgres_fdw', 'global_index')
			 AND query_start >= to_timestamp(%s)$q$, current_setting('regress.mark'))))
$$;

-- The shards that one statement contacts.
CREATE FUNCTION contacted(statement text) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
	PERFORM regress.mark();
	EXECUTE statement;
	RETURN regress.contacted();
END $$;

-- Makes the table public.t anew, with three rows in the partitions t1, t2 and
-- t3; twin.t, the same without partitions; and an empty schema x everywhere.
-- The layout is 'local', 'mixed' (t2 and t3 on shard2 and shard3) or 'foreign'
-- (t1 on shard1 too).  On its shard, a partition's table is called t.
CREATE PROCEDURE make_t(layout text) LANGUAGE plpgsql AS $$
DECLARE
	columns CONSTANT text :=
		's int NOT NULL, id int NOT NULL, k text, n int, note text, live bool DEFAULT true';
	reset CONSTANT text := 'SET LOCAL client_min_messages = warning;
		DROP TABLE IF EXISTS public.t CASCADE;
		DROP SCHEMA IF EXISTS x, twin CASCADE;
		CREATE SCHEMA x';
	first_foreign int;
BEGIN
	CASE layout
		WHEN 'foreign' THEN first_foreign := 1;
		WHEN 'mixed' THEN first_foreign := 2;
		WHEN 'local' THEN first_foreign := 4;
	END CASE;

	-- Dropping an index may lock the shards' tables until the commit.
	EXECUTE reset;
	COMMIT;

	CREATE SCHEMA twin;
	EXECUTE format('CREATE TABLE twin.t (%s, PRIMARY KEY (s, id))', columns);
	EXECUTE format('CREATE TABLE public.t (%s) PARTITION BY LIST (s)', columns);
	FOR s IN 1..3 LOOP
		IF s < first_foreign THEN
			EXECUTE format('CREATE TABLE public.t%s PARTITION OF public.t (PRIMARY KEY (s, id))
							FOR VALUES IN (%1$s)', s);
		ELSE
			PERFORM regress.on_shard('shard' || s,
				format('%s; CREATE TABLE t (%s, PRIMARY KEY (s, id))', reset, columns));
			EXECUTE format($f$CREATE FOREIGN TABLE public.t%s PARTITION OF public.t
							  FOR VALUES IN (%1$s) SERVER shard%1$s OPTIONS (table_name 't')$f$, s);
		END IF;
	END LOOP;
	INSERT INTO twin.t VALUES (1, 1, 'ant', 10, 'a'), (2, 2, 'bee', 20, 'b'), (3, 3, 'cat', 30, 'c');
	INSERT INTO public.t TABLE twin.t;
END $$;

-- For the permutations of an isolation test: the three rows of make_t('mixed')
-- under a unique index g on k.  The table is made only once.
CREATE PROCEDURE refill_t() LANGUAGE plpgsql AS $$
BEGIN
	IF to_regclass('public.t') IS NULL THEN
		CALL regress.make_t('mixed');
		COMMIT;
		CREATE UNIQUE INDEX g ON public.t USING global (k);
		COMMIT;
		CALL regress.wait_ready();
	END IF;
	DELETE FROM public.t;
	INSERT INTO public.t TABLE twin.t;
END $$;

-- Runs a statement on each shard that holds a partition of public.t.
CREATE PROCEDURE on_shards(statement text) LANGUAGE sql AS $$
	SELECT regress.on_shard(srvname, statement)
	FROM pg_foreign_server
	WHERE oid IN (SELECT ftserver
				  FROM pg_foreign_table JOIN pg_partition_tree(to_regclass('public.t'))
					   ON relid = ftrelid)
$$;

-- What a statement gives: its rows (sorted, unless it has an ORDER BY), the
-- number of rows that it changed, or its SQLSTATE.
CREATE FUNCTION outcome(statement text, OUT result text, OUT message text)
LANGUAGE plpgsql AS $$
DECLARE
	tuple record;
	tuples text[] := '{}';
	changed bigint;
BEGIN
	IF statement !~* '^[\s(]*(select|with|values|table|execute)\M|\mreturning\M' THEN
		EXECUTE statement;
		GET DIAGNOSTICS changed = ROW_COUNT;
		result := CASE WHEN statement ~* '^\s*(insert|update|delete|merge)\M'
					   THEN 'changed ' || changed ELSE 'done' END;
		RETURN;
	END IF;
	FOR tuple IN EXECUTE statement LOOP
		tuples := tuples || tuple::text;
	END LOOP;
	IF statement !~* '\morder\s+by\M' THEN
		tuples := ARRAY(SELECT unnest(tuples) ORDER BY 1);
	END IF;
	result := coalesce(nullif(array_to_string(tuples, ' '), ''), 'no rows');
EXCEPTION WHEN OTHERS THEN
	result := 'error ' || SQLSTATE;
	message := SQLERRM;
END $$;

-- Runs a statement on t and on its twin, where a global index becomes a
-- B-tree.  Returns the common outcome, or both after the word MISMATCH.
CREATE FUNCTION same(statement text, twin_statement text DEFAULT NULL)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	path text := current_setting('search_path');
	actual record := regress.outcome(statement);
	expected record;
BEGIN
	PERFORM set_config('search_path', 'twin, ' || path, true);
	expected := regress.outcome(coalesce(twin_statement,
		regexp_replace(regexp_replace(statement, '(USING global.*) WITH \([^)]*\)', '\1'),
					   'USING global', 'USING btree')));
	PERFORM set_config('search_path', path, true);
	RETURN CASE WHEN actual.result = expected.result THEN actual.result
				ELSE format('MISMATCH: %s, but the twin gives %s', actual, expected) END;
END $$;

-- What verify() finds in all global indexes.
CREATE FUNCTION faults() RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
	RETURN QUERY
	SELECT format('%s: %s', i.index_name, v)
	FROM global_index.indexes i, global_index.verify(i.indexrelid) v
	ORDER BY 1;
END $$;

RESET search_path;
