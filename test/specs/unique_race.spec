# Two writers race for one key, on different partitions.  As with a B-tree, the
# second waits for the first, and the isolation level makes no difference.

setup { CALL refill_t(); }
teardown { SELECT count(*) AS faults FROM faults(); }

session a
setup { BEGIN; }
step a_insert { INSERT INTO t VALUES (2, 4, 'dog'); }
step a_insert_local { INSERT INTO t VALUES (1, 4, 'dog'); }
step a_savepoint { SAVEPOINT p; }
step a_undo { ROLLBACK TO p; }
step a_free { UPDATE t SET k = 'owl' WHERE k = 'bee'; }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_committed { BEGIN ISOLATION LEVEL READ COMMITTED; SELECT count(*) FROM t; }
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t; }
step b_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM t; }
step b_insert { INSERT INTO t VALUES (3, 5, 'dog'); }
step b_take { UPDATE t SET k = 'bee' WHERE s = 3; }
step b_commit { COMMIT; }
step b_show { SELECT s, id, k FROM t WHERE k IN ('bee', 'dog') ORDER BY id; }

# The first commits.
permutation b_committed a_insert b_insert a_commit b_commit b_show
permutation b_repeatable a_insert_local b_insert a_commit b_commit b_show
permutation b_serializable a_insert b_insert a_commit b_commit b_show

# The first gives up.
permutation b_committed a_savepoint a_insert b_insert a_undo b_commit a_commit b_show
permutation b_repeatable a_insert b_insert a_rollback b_commit b_show
permutation b_serializable a_insert_local b_insert a_rollback b_commit b_show

# The second's snapshot cannot see the row that has the key.
permutation b_repeatable a_insert a_commit b_insert b_commit b_show

# The key is being freed.
permutation b_committed a_free b_take a_rollback b_commit b_show
permutation b_committed a_free b_take a_commit b_commit b_show
permutation b_repeatable a_free b_take a_commit b_commit b_show
permutation b_serializable a_free b_take a_commit b_commit b_show
