# ON CONFLICT DO UPDATE against a concurrent writer of the key.  Each race is
# run on t and then on one plain table; the last step says whether the second
# session had the same outcome and left the same rows.
#
# The tester cannot see a wait on a shard, so "a" ends only once "b" waits.

setup { CALL refill_t(); }
setup
{
	CREATE SCHEMA plain;
	CREATE TABLE plain.t (LIKE twin.t INCLUDING ALL, UNIQUE (k));
	INSERT INTO plain.t TABLE twin.t;
	CREATE TABLE outcomes (result text);
	CREATE PROCEDURE upsert() LANGUAGE sql AS $$
		INSERT INTO public.outcomes SELECT result FROM outcome($q$
			INSERT INTO t VALUES (3, 7, 'ant', 100), (3, 8, 'bee', 100), (1, 9, 'dog', 100)
			ON CONFLICT (k) DO UPDATE SET n = t.n + excluded.n RETURNING s, k, n$q$) $$;
	CREATE PROCEDURE await_waiter() LANGUAGE plpgsql AS $$ BEGIN
		WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND locktype = 'transactionid') LOOP
			PERFORM pg_sleep(0.005);
		END LOOP; END $$;
	CREATE VIEW comparison AS
		SELECT result, count(*) AS tables,
			ARRAY(SELECT r::text FROM public.t r ORDER BY 1) = ARRAY(SELECT r::text FROM plain.t r ORDER BY 1) AS same_rows
		FROM outcomes GROUP BY 1 ORDER BY 1;
}
teardown
{
	DROP PROCEDURE upsert, await_waiter;
	DROP VIEW comparison;
	DROP TABLE outcomes, plain.t;
	DROP SCHEMA plain;
	SELECT count(*) AS faults FROM faults();
}

session a
setup { RESET search_path; BEGIN; }
step a_plain { SET search_path = plain, public, regress; BEGIN; }
step a_upsert { INSERT INTO t VALUES (1, 4, 'ant', 1), (2, 5, 'bee', 1), (2, 6, 'dog', 1) ON CONFLICT (k) DO UPDATE SET n = t.n + 1; }
step a_insert { INSERT INTO t VALUES (2, 6, 'dog', 1); }
step a_add_here { UPDATE t SET n = n + 1 WHERE k = 'ant'; }
step a_add_there { UPDATE t SET n = n + 1 WHERE k = 'bee'; }
step a_rename { UPDATE t SET k = upper(k) WHERE k IN ('ant', 'bee'); }
step a_delete { DELETE FROM t WHERE k = 'bee'; }
step a_move { INSERT INTO t VALUES (1, 4, 'ant'), (1, 5, 'bee') ON CONFLICT (k) DO UPDATE SET s = t.s + 1; }
step a_then_commit { CALL await_waiter(); COMMIT; }
step a_then_rollback { CALL await_waiter(); ROLLBACK; }
step a_commit { COMMIT; }

session b
setup { RESET search_path; }
step b_plain { SET search_path = plain, public, regress; }
step b_committed { BEGIN; DO $$ BEGIN PERFORM FROM t; END $$; }
step b_repeatable { BEGIN ISOLATION LEVEL REPEATABLE READ; DO $$ BEGIN PERFORM FROM t; END $$; }
step b_upsert { CALL upsert(); }
step b_write_there { INSERT INTO t VALUES (2, 99, 'yak'); }
step b_commit { COMMIT; }
step compare { TABLE comparison; }

# In READ COMMITTED it waits, and then updates or inserts, though it has read the shards before.
permutation b_committed a_upsert b_upsert(*) a_then_commit b_commit
	a_plain b_plain b_committed a_upsert b_upsert(*) a_then_commit b_commit compare
permutation b_committed a_insert b_upsert(*) a_then_commit b_commit
	a_plain b_plain b_committed a_insert b_upsert(*) a_then_commit b_commit compare
permutation b_committed a_add_here b_upsert(*) a_then_commit b_commit
	a_plain b_plain b_committed a_add_here b_upsert(*) a_then_commit b_commit compare
permutation b_committed a_add_there b_upsert(*) a_then_commit b_commit
	a_plain b_plain b_committed a_add_there b_upsert(*) a_then_commit b_commit compare
permutation b_committed a_rename b_upsert(*) a_then_commit b_commit
	a_plain b_plain b_committed a_rename b_upsert(*) a_then_commit b_commit compare
permutation b_committed a_delete b_upsert(*) a_then_commit b_commit
	a_plain b_plain b_committed a_delete b_upsert(*) a_then_commit b_commit compare
permutation b_committed a_move b_upsert(*) a_then_commit b_commit
	a_plain b_plain b_committed a_move b_upsert(*) a_then_commit b_commit compare
permutation b_committed a_upsert b_upsert(*) a_then_rollback b_commit
	a_plain b_plain b_committed a_upsert b_upsert(*) a_then_rollback b_commit compare
permutation b_committed a_upsert a_commit b_upsert b_commit
	a_plain b_plain b_committed a_upsert a_commit b_upsert b_commit compare

# Above that, it cannot update a row that its snapshot does not show.
permutation b_repeatable a_insert b_upsert(*) a_then_commit b_commit
	a_plain b_plain b_repeatable a_insert b_upsert(*) a_then_commit b_commit compare
permutation b_repeatable a_add_here b_upsert(*) a_then_commit b_commit
	a_plain b_plain b_repeatable a_add_here b_upsert(*) a_then_commit b_commit compare
permutation b_repeatable a_add_there b_upsert(*) a_then_commit b_commit
	a_plain b_plain b_repeatable a_add_there b_upsert(*) a_then_commit b_commit compare
permutation b_repeatable a_upsert b_upsert(*) a_then_rollback b_commit
	a_plain b_plain b_repeatable a_upsert b_upsert(*) a_then_rollback b_commit compare

# Unlike one table, a shard where it has written cannot show it a newer row.
permutation b_committed b_write_there a_add_there a_commit b_upsert b_commit compare
permutation b_committed b_write_there a_insert a_commit b_upsert b_commit compare
