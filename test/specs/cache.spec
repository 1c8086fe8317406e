# A backend remembers which relations have no global index, and what those that
# have one look like.  Each permutation fills that cache, has another backend
# make it wrong, and then writes straight to a partition.

setup
{
	CREATE TABLE p (s int, id int, k text, PRIMARY KEY (s, id)) PARTITION BY LIST (s);
	CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
	CREATE TABLE mid PARTITION OF p FOR VALUES IN (2, 3) PARTITION BY LIST (s);
	CREATE TABLE p2 PARTITION OF mid FOR VALUES IN (2);
	CREATE TABLE branch (LIKE p INCLUDING ALL) PARTITION BY LIST (s);
	CREATE TABLE p3 PARTITION OF branch FOR VALUES IN (3);
	INSERT INTO p VALUES (1, 1, 'ant');
}

teardown
{
	SET client_min_messages = warning;
	DROP TABLE IF EXISTS p, mid, branch;
	CREATE EXTENSION IF NOT EXISTS global_index;
}

session writer
step warm		{ DELETE FROM p2; DELETE FROM p3; }
step snapshot	{ BEGIN ISOLATION LEVEL REPEATABLE READ; DO $$BEGIN PERFORM FROM pg_am; END$$; }
step write2		{ INSERT INTO p2 VALUES (2, 2, 'ant'); }
step write3		{ INSERT INTO p3 VALUES (3, 3, 'ant'); }
step rollback	{ ROLLBACK; }

session dba
setup			{ SET client_min_messages = warning; }
step begin		{ BEGIN; }
step create		{ CREATE UNIQUE INDEX g ON p USING global (k); }
step drop		{ DROP INDEX g; }
step attach		{ ALTER TABLE mid ATTACH PARTITION branch FOR VALUES IN (3); }
step detach		{ ALTER TABLE p DETACH PARTITION mid; }
step reindex	{ REINDEX INDEX g; }
step uninstall	{ DROP EXTENSION global_index; }
step install	{ CREATE EXTENSION global_index; }
step commit		{ COMMIT; }
step abort		{ ROLLBACK; }

# Each of these ends in a duplicate key.
permutation warm create write2
permutation warm begin create write2 commit
permutation warm snapshot create write2 rollback
permutation create warm attach write3
permutation create warm reindex write2
permutation uninstall warm install create write2

# None of these does.
permutation warm begin create write2 abort
permutation create warm drop write2
permutation create warm detach write2
