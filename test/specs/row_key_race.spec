# Two writers race for one row key where no B-tree backs it: in a local partition
# as a dump of version 1.0 leaves it, and on a shard that has dropped its primary
# key.  Their keys differ, and are in different index partitions.

setup { SELECT on_shard('shard1', 'CREATE TABLE race (s int, id int PRIMARY KEY, k int)'); }
setup
{
	CREATE TABLE race (s int, id int, k int) PARTITION BY LIST (s);
	CREATE FOREIGN TABLE race2 PARTITION OF race DEFAULT SERVER shard1 OPTIONS (table_name 'race');
	CREATE INDEX g ON race USING global (k) WITH (index_partitions = 8, direct_writes = accept);

	SET LOCAL check_function_bodies = off;
	SELECT set_config('search_path', '', true);
	CREATE TABLE public.race1 PARTITION OF public.race FOR VALUES IN (1);
}
setup { CALL wait_ready(); }
setup
{
	SELECT on_shard('shard1', 'ALTER TABLE race DROP CONSTRAINT race_pkey');
}

teardown
{
	DROP TABLE race;
	SELECT on_shard('shard1', 'DROP TABLE race');
}

session a
step a_begin { BEGIN; }
step a_local { INSERT INTO race VALUES (1, 1, 1); }
step a_foreign { INSERT INTO race VALUES (2, 1, 1); }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_local { INSERT INTO race VALUES (1, 1, 2); }
step b_foreign { INSERT INTO race VALUES (2, 1, 2); }
step b_other { INSERT INTO race VALUES (1, 2, 1), (2, 2, 1); }
step b_show { SELECT * FROM race ORDER BY 1, 2; }

permutation a_begin a_local a_foreign b_other b_local a_commit b_show
permutation a_begin a_foreign b_foreign a_commit b_show
permutation a_begin a_foreign b_foreign a_rollback b_show
