# One writer holds a row on a shard and waits for an entry, and the other holds
# that entry and waits for the row.  No server sees the whole cycle, so
# claim_timeout breaks it.  The tester cannot see a wait on a shard either,
# which is what the markers are for.

setup { CALL refill_t(); }
teardown { SELECT count(*) AS faults FROM faults(); }

session a
step a_committed { BEGIN ISOLATION LEVEL READ COMMITTED; }
step a_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; }
step a_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; }
step a_dog { INSERT INTO t VALUES (3, 4, 'dog'); }
step a_row { UPDATE t SET note = 'from a' WHERE k = 'bee'; }
step a_local_dog { SET LOCAL deadlock_timeout = '1h'; INSERT INTO t VALUES (1, 4, 'dog'); }
step a_local_eel { INSERT INTO t VALUES (1, 6, 'eel'); }
step a_commit { COMMIT; }
step a_show { SELECT id, k, note FROM t ORDER BY id; }

session b
setup { BEGIN; SET LOCAL global_index.claim_timeout = '100ms'; SET LOCAL deadlock_timeout = '1h'; }
step b_row { UPDATE t SET note = 'from b' WHERE k = 'bee'; }
step b_dog { INSERT INTO t VALUES (2, 5, 'dog'); }
step b_local_eel { INSERT INTO t VALUES (1, 7, 'eel'); }
step b_no_timeout { SET LOCAL global_index.claim_timeout = 0; SET LOCAL deadlock_timeout = '10ms'; }
step b_local_dog { INSERT INTO t VALUES (1, 5, 'dog'); }
step b_rollback { ROLLBACK; }

permutation a_committed a_dog b_row a_row(*, b_dog) b_dog(*) b_rollback a_commit a_show
permutation a_repeatable a_dog b_row a_row(*, b_dog) b_dog(*) b_rollback a_commit a_show
permutation a_serializable a_dog b_row a_row(*, b_dog) b_dog(*) b_rollback a_commit a_show

# A cycle of entries alone is one that PostgreSQL finds.
permutation a_committed b_no_timeout a_local_dog b_local_eel a_local_eel(b_local_dog) b_local_dog(*) b_rollback a_commit a_show
