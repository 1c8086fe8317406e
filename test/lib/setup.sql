-- Recreates the databases of a pg_regress or isolation test: a coordinator and
-- three shards, all on one server.  test/launch runs this before each test.

SET client_min_messages = warning;

SELECT format('DROP DATABASE %I WITH (FORCE)', datname)
FROM pg_database
WHERE datname = 'regress_coordinator' OR datname LIKE 'regress\_shard\_%'
ORDER BY datname \gexec

SELECT format('DROP ROLE %I', rolname)
FROM pg_roles WHERE rolname LIKE 'regress\_gi\_%' \gexec

CREATE DATABASE regress_coordinator TEMPLATE template0 STRATEGY file_copy ENCODING 'UTF8' LOCALE 'C';
ALTER DATABASE regress_coordinator SET lc_messages = 'C';
\connect regress_coordinator

\ir helpers.sql
CREATE EXTENSION global_index;
SELECT regress.add_shard('shard' || n) FROM generate_series(1, 3) n;
