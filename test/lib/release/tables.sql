-- The tables of GlobalIndex::Release, each with a twin.  Partitions are by the
-- column s, and each is local or on the shard of its number.
--
--   l  local      m  local and foreign      f, r  foreign
--   o  foreign, and owned by alice, who is no superuser
--   v, w  local and foreign, with no B-tree anywhere

CREATE SCHEMA twin;

CREATE PROCEDURE make_table(name text, local int[], remote int[], key text, owner name DEFAULT current_user)
LANGUAGE plpgsql AS $$
DECLARE
	columns CONSTANT text := 's int NOT NULL, id int NOT NULL, k text, n int, note text, live bool DEFAULT true';
	s int;
BEGIN
	EXECUTE format('CREATE TABLE twin.%I (%s, PRIMARY KEY (s, id))', name, columns);
	EXECUTE format('CREATE TABLE %I (%s) PARTITION BY LIST (s); ALTER TABLE %1$I OWNER TO %3$I', name, columns, owner);
	FOREACH s IN ARRAY local LOOP
		EXECUTE format('CREATE TABLE %I (%s %s); ALTER TABLE %I ATTACH PARTITION %1$I FOR VALUES IN (%5$s)',
					   name || s, columns, key, name, s);
	END LOOP;
	FOREACH s IN ARRAY remote LOOP
		PERFORM on_shard('shard' || s,
			format('CREATE TABLE %I (%s %s); ALTER TABLE %1$I OWNER TO %4$I', name, columns, key, owner));
		EXECUTE format('CREATE FOREIGN TABLE %I PARTITION OF %I FOR VALUES IN (%s) SERVER shard%3$s OPTIONS (table_name %2$L);
						ALTER TABLE %1$I OWNER TO %4$I', name || s, name, s, owner);
	END LOOP;

	-- Even IDs are in partition 2.  Half of the rows have n = 7.
	EXECUTE format($f$INSERT INTO twin.%I
					  SELECT CASE WHEN i %% 2 = 0 THEN 2 ELSE ($1)[1 + i / 2 %% cardinality($1)] END,
							 i, 'K' || i, CASE WHEN i > 30 THEN 7 ELSE 100 + i END, 'note ' || i, i %% 5 > 0
					  FROM generate_series(1, 60) i$f$, name)
	USING array_remove(local || remote, 2);
	EXECUTE format('INSERT INTO %I TABLE twin.%1$I', name);
END $$;

CALL make_table('l', '{1,2,3}', '{}', ', PRIMARY KEY (s, id)');
CALL make_table('m', '{1}', '{2,3}', ', PRIMARY KEY (s, id)');
CALL make_table('f', '{}', '{2,3}', ', PRIMARY KEY (s, id)');
CALL make_table('r', '{}', '{2,3}', ', PRIMARY KEY (s, id)');
CALL make_table('o', '{}', '{2,3}', ', PRIMARY KEY (s, id)', 'alice');
CALL make_table('v', '{1}', '{2}', '');
CALL make_table('w', '{1}', '{2}', '');
DROP PROCEDURE make_table;

CREATE TYPE mood AS ENUM ('sad', 'glad');
ALTER TABLE l ADD mood mood DEFAULT 'glad';
ALTER TABLE twin.l ADD mood mood DEFAULT 'glad';

CREATE UNIQUE INDEX ON twin.l (k);
CREATE UNIQUE INDEX ON twin.m (k);
CREATE UNIQUE INDEX ON twin.f (k);
CREATE UNIQUE INDEX ON twin.r (k);
CREATE UNIQUE INDEX ON twin.o (k);
CREATE UNIQUE INDEX ON twin.w (k);

GRANT CREATE ON SCHEMA public TO alice;
GRANT USAGE ON FOREIGN SERVER shard2, shard3, ix TO alice;
CREATE USER MAPPING FOR alice SERVER shard2 OPTIONS (password_required 'false');
CREATE USER MAPPING FOR alice SERVER shard3 OPTIONS (password_required 'false');
CREATE USER MAPPING FOR alice SERVER ix OPTIONS (password_required 'false');

-- Another role's reads of o are routed only if its mapping names the remote role.
SELECT format('ALTER USER MAPPING FOR CURRENT_USER SERVER %I OPTIONS (ADD user %L)', name, current_user)
FROM shards \gexec
