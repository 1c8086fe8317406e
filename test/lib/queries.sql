-- Functions for the tests of routed queries, on top of helpers.sql.

-- The routed scans of a plan, or the kinds of its nodes if there is none.
CREATE FUNCTION regress.route(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	plan jsonb;
BEGIN
	EXECUTE 'EXPLAIN (FORMAT JSON) ' || statement INTO plan;
	RETURN coalesce(
		(SELECT string_agg(concat_ws(' ', node->>'Index', node->>'Direction',
									 CASE WHEN (node->'Covering')::bool THEN 'covering' END), ', ')
		 FROM jsonb_path_query(plan, 'strict $.** ? (exists (@."Index"))') node)
		|| CASE WHEN plan @? 'strict $.**."Sort Key"' THEN ' sorted' ELSE '' END,
		'not routed');
END $$;

-- A query's route, the shards that it contacts, and its rows if the twin has
-- the same.  Many rows are given as their number.
CREATE FUNCTION regress.try(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	shards text;
	result text;
BEGIN
	PERFORM regress.mark();
	result := regress.same(statement);
	shards := translate(regress.contacted()::text, 'shard', '');
	IF length(result) > 60 AND result NOT LIKE 'MISMATCH%' THEN
		result := cardinality(string_to_array(result, ') (')) || ' rows';
	END IF;
	RETURN format('%s | %s | %s', regress.route(statement), shards, result);
END $$;

-- What EXPLAIN ANALYZE says of the first routed scan.
CREATE FUNCTION regress.effort(statement text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	node jsonb;
BEGIN
	EXECUTE 'EXPLAIN (ANALYZE, FORMAT JSON) ' || statement INTO node;
	node := jsonb_path_query_first(node, 'strict $.** ? (exists (@."Index"))');
	RETURN format('asked %s, skipped %s, fetched %s', node->'Partitions Asked',
				  node->'Partitions Skipped', node->'Rows Fetched')
		|| coalesce(', directly ' || (node->>'Asked Directly'), '');
END $$;

-- Commits statements in another session of the coordinator.
CREATE FUNCTION regress.elsewhere(statements text) RETURNS text LANGUAGE sql
RETURN regress.dblink_exec(
	format('host=%L port=%s dbname=%s user=%L',
		   split_part(current_setting('unix_socket_directories'), ',', 1),
		   current_setting('port'), current_database(), current_user),
	statements);

-- Gives the entry tables the statistics that autovacuum would.
CREATE PROCEDURE regress.analyze_entries() LANGUAGE plpgsql AS $$
DECLARE
	name text;
BEGIN
	FOR name IN SELECT entry_table FROM global_index.index_partitions LOOP
		EXECUTE 'ANALYZE ' || name;
	END LOOP;
END $$;

-- Plans must not depend on when autovacuum comes by.
ALTER SYSTEM SET autovacuum = off;
DO $$ BEGIN PERFORM pg_reload_conf(); END $$;

\pset format unaligned
\pset tuples_only on
