-- Makes shards and index servers on the servers that fleet.sh has started.

SET search_path = regress;

-- The benchmark drops the schema "public" between its sections.
ALTER EXTENSION postgres_fdw SET SCHEMA regress;

CREATE TABLE fleet AS SELECT string_to_array(:'ports', ' ') AS ports, :'password'::text AS password;

-- The way to the database "postgres" of a server of the fleet.
CREATE FUNCTION conninfo_at(port text) RETURNS text LANGUAGE sql
RETURN format('host=%L port=%L dbname=postgres user=%L',
			  current_setting('unix_socket_directories'), port, current_user);

-- Each server's answer to a statement, the coordinator's included.
CREATE FUNCTION on_fleet(statement text) RETURNS SETOF text LANGUAGE sql AS $$
	SELECT value
	FROM regress.fleet, unnest(ports || current_setting('port')) port,
		 regress.dblink(regress.conninfo_at(port), statement) AS answer(value text)
$$;

-- Makes a database on the given server of the fleet, and a foreign server for it.
CREATE PROCEDURE add_database(name text, server int) LANGUAGE plpgsql AS $$
DECLARE
	socket text := current_setting('unix_socket_directories');
	port text := ports[server] FROM regress.fleet;
BEGIN
	IF EXISTS (SELECT FROM pg_foreign_server WHERE srvname = name) THEN
		RETURN;
	END IF;
	PERFORM regress.dblink_exec(regress.conninfo_at(port), format('CREATE DATABASE %I', name));
	PERFORM regress.add_server(name, socket, port, name);
	EXECUTE format($f$ALTER SERVER %I OPTIONS (SET host '127.0.0.1', ADD batch_size '1000')$f$, name);
	EXECUTE format('ALTER USER MAPPING FOR CURRENT_USER SERVER %I OPTIONS (ADD password %L)',
				   name, (SELECT password FROM regress.fleet));
END $$;

-- Sees to it that the foreign servers <prefix>1 to <prefix><count> exist.
CREATE PROCEDURE need_shards(count int, prefix text DEFAULT 'shard') LANGUAGE plpgsql AS $$
BEGIN
	FOR n IN 1..count LOOP
		CALL regress.add_database(prefix || n, 1 + (n - 1) % 4);
	END LOOP;
END $$;

-- The same for ix0 and ix1.
CREATE PROCEDURE need_index_servers() LANGUAGE plpgsql AS $$
BEGIN
	CALL regress.add_database('ix0', 5);
	CALL regress.add_database('ix1', 5);
END $$;

RESET search_path;
