# ON CONFLICT DO NOTHING against a concurrent writer of the same key.  As with
# a B-tree it waits, and above READ COMMITTED it fails rather than skip a row
# for one that its snapshot cannot see.

setup { CALL refill_t(); }
teardown { SELECT count(*) AS faults FROM faults(); }

session a
setup { BEGIN; }
step a_insert { INSERT INTO t VALUES (2, 4, 'dog'); }
step a_offer { INSERT INTO t VALUES (1, 4, 'dog') ON CONFLICT DO NOTHING RETURNING id; }
step a_offer_in_vain { INSERT INTO t VALUES (2, 2, 'dog') ON CONFLICT DO NOTHING RETURNING id; }
step a_skip { INSERT INTO t VALUES (1, 4, 'bee'), (1, 5, 'ant') ON CONFLICT DO NOTHING RETURNING id; }
step a_delete { DELETE FROM t WHERE k = 'bee'; }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_committed { BEGIN ISOLATION LEVEL READ COMMITTED; SELECT count(*) FROM t; }
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t; }
step b_serializable { BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT count(*) FROM t; }
step b_offer { INSERT INTO t VALUES (3, 5, 'dog'), (3, 6, 'bee') ON CONFLICT (k) DO NOTHING RETURNING id; }
step b_rename { UPDATE t SET k = 'owl' WHERE k = 'ant'; }
step b_commit { COMMIT; }
step b_show { SELECT s, id, k FROM t WHERE k IN ('bee', 'dog') ORDER BY id; }

# Pauses between reserving a key and inserting the next row.
session c
step c_offer
{
	INSERT INTO t SELECT 2, id, k FROM (VALUES (7, 'dog'), (8, 'eel')) v (id, k)
	WHERE id = 7 OR pg_advisory_xact_lock_shared(id) IS NOT NULL
	ON CONFLICT DO NOTHING RETURNING id;
}

# Pauses between its last row and the writing of its entries.
step c_offer_one
{
	SET LOCAL global_index.test_points = 'before_take:wait';
	INSERT INTO t VALUES (2, 7, 'dog') ON CONFLICT DO NOTHING RETURNING id;
}

session gate
step close { SELECT FROM pg_advisory_lock(8), pg_advisory_lock(hashtext('before_take')) other; }
step open { SELECT FROM pg_advisory_unlock_all(); }

permutation b_committed a_insert b_offer a_commit b_commit b_show
permutation b_repeatable a_insert b_offer a_commit b_commit b_show
permutation b_serializable a_offer b_offer a_commit b_commit b_show

permutation b_committed a_offer b_offer a_rollback b_commit b_show
permutation b_repeatable a_insert b_offer a_rollback b_commit b_show
permutation b_serializable a_insert b_offer a_rollback b_commit b_show

# A key that is being freed.
permutation b_committed a_delete b_offer a_commit b_commit b_show
permutation b_committed a_delete b_offer a_rollback b_commit b_show

# Skipping a row locks nothing.
permutation a_skip b_offer b_rename a_commit b_show

# A row that its shard skipped holds no key.
permutation a_offer_in_vain a_commit b_offer b_show

# A key is held from the moment of its row, not from the end of the statement.
permutation close c_offer a_insert(c_offer) open a_commit b_show
permutation close c_offer_one b_offer(c_offer_one) open a_commit b_show
