# A routed UPDATE, DELETE or row lock meets a concurrent change to its row, and
# behaves as PostgreSQL does without the index.

setup { CALL refill_t(); }
teardown { SELECT count(*) AS faults FROM faults(); }

session a
setup { BEGIN; }
step a_add { UPDATE t SET n = n + 1 WHERE k = 'ant'; }
step a_rename { UPDATE t SET k = 'owl' WHERE k = 'ant'; }
step a_move { UPDATE t SET s = 2 WHERE k = 'ant'; }
step a_hand_over { DELETE FROM t WHERE k = 'bee'; INSERT INTO t VALUES (3, 4, 'bee', 40); }
step a_commit { COMMIT; }

session b
step b_committed { BEGIN ISOLATION LEVEL READ COMMITTED; SELECT 1 AS snapshot; }
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 AS snapshot; }
step b_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1 AS snapshot; }
step b_double { UPDATE t SET n = n * 2 WHERE k = 'ant' RETURNING n; }
step b_delete { DELETE FROM t WHERE k = 'ant' RETURNING n; }
step b_lock { SELECT n FROM t WHERE k = 'ant' FOR UPDATE; }
step b_skip { SELECT k FROM t WHERE k IN ('ant', 'bee') FOR UPDATE SKIP LOCKED; }
step b_bee { UPDATE t SET n = n * 2 WHERE k = 'bee' RETURNING s, n; }
step b_commit { COMMIT; }

# The newest version of the row is checked again, and used.
permutation b_committed a_add b_double a_commit b_commit
permutation b_committed a_add b_skip b_lock a_commit b_commit
permutation b_committed a_rename b_delete a_commit b_commit
permutation b_committed a_move b_double a_commit b_commit
permutation b_repeatable a_add b_double a_commit b_commit
permutation b_serializable a_rename a_commit b_delete b_commit

# A shard's snapshot is taken when it is first asked, so it shows the key's new
# row, of which the transaction's own snapshot has no entry.
permutation b_committed a_hand_over a_commit b_bee b_commit
permutation b_repeatable a_hand_over a_commit b_bee b_commit
permutation b_serializable a_hand_over a_commit b_bee b_commit
