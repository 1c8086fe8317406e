# SERIALIZABLE finds the conflicts that it finds without the index, and a COMMIT
# that fails has committed nothing on a shard.

setup { CALL refill_t(); }
setup
{
	CREATE TABLE here (s int, id int, k text, PRIMARY KEY (s, id)) PARTITION BY LIST (s);
	CREATE TABLE here1 PARTITION OF here DEFAULT;
	CREATE INDEX here_k ON here USING global (k);
}
teardown { DROP TABLE here; SELECT count(*) AS faults FROM faults(); }

session a
setup { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_miss { SELECT note FROM t WHERE k = 'dog'; }
step a_miss_covered { SELECT count(*) FROM t WHERE k IN ('dog', 'eel'); }
step a_miss_writing { UPDATE t SET n = 0 WHERE k = 'dog'; }
step a_insert { INSERT INTO t VALUES (2, 5, 'eel'); }
step a_here { SELECT id FROM here WHERE k = 'dog'; INSERT INTO here VALUES (1, 1, 'eel'); }
step a_commit { COMMIT; }

session b
setup { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step b_read { SELECT note FROM t WHERE s = 2 AND id = 5; }
step b_miss { SELECT count(*) FROM t WHERE k IN ('dog', 'eel'); }
step b_insert { INSERT INTO t VALUES (2, 4, 'dog'); }
step b_here { SELECT id FROM here WHERE k = 'eel'; INSERT INTO here VALUES (1, 2, 'dog'); }
step b_commit { COMMIT; }
step b_show { SELECT id, k FROM t2 ORDER BY id; }

# Write skew within one shard, through a key that no row has.
permutation a_miss b_read a_insert b_insert a_commit b_commit b_show
permutation a_miss_covered b_read a_insert b_insert a_commit b_commit b_show
permutation a_miss_writing b_read a_insert b_insert a_commit b_commit b_show

# Each looks for the key that the other inserts.
permutation a_miss_covered b_miss a_insert b_insert a_commit b_commit b_show

# The conflict is in the entries of a local table, and the loser has written a shard.
permutation a_here b_here b_insert a_commit b_commit b_show
