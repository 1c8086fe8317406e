# Writes and row locks that go by row key meet concurrent changes.  Each race is
# run on t, where ant is local and bee and cat are on shards, and then on one
# plain table.

setup { CALL refill_t(); }
setup
{
	CREATE SCHEMA plain;
	CREATE TABLE plain.t AS TABLE twin.t;
	ALTER TABLE plain.t ADD PRIMARY KEY (s, id), ADD UNIQUE (k);
}
teardown { DROP SCHEMA plain CASCADE; SELECT count(*) AS faults FROM faults(); }

session a
setup { RESET search_path; BEGIN; }
step a_plain { SET search_path = plain; }
step a_renumber { UPDATE t SET id = 9, n = n + 1 WHERE k = 'ant'; }
step a_rename { UPDATE t SET k = 'owl' WHERE k = 'ant'; }
step a_move { UPDATE t SET s = 2 WHERE k = 'ant'; }
step a_renumber_bee { UPDATE t SET id = 9 WHERE k = 'bee'; }
step a_take_two { SELECT k FROM t ORDER BY k LIMIT 2 FOR UPDATE SKIP LOCKED; }
step a_finish { DELETE FROM t WHERE k IN ('ant', 'bee'); }
step a_hold { SELECT FROM pg_advisory_xact_lock(hashtext('route_after_judging')); }
step a_trigger
{
	CREATE FUNCTION plain.negate() RETURNS trigger LANGUAGE plpgsql AS
		$$ BEGIN NEW.n := -NEW.n; RETURN NEW; END $$;
	CREATE TRIGGER negate BEFORE UPDATE ON t1 FOR EACH ROW EXECUTE FUNCTION plain.negate();
}
step a_commit { COMMIT; }

session b
setup { RESET ALL; DEALLOCATE ALL; }
step b_plain { SET search_path = plain; }
step b_repeatable { SET default_transaction_isolation = 'repeatable read'; }
step b_pause { SET global_index.test_points = 'route_after_judging:wait'; }
step b_double { UPDATE t SET n = n * 2 WHERE k = 'ant' RETURNING id, n; }
step b_join { UPDATE t SET n = n * f FROM (VALUES ('ant', 2), ('cat', 3)) v (key, f) WHERE k = key RETURNING id, n; }
step b_lock { SELECT id, n + 100 AS n FROM t WHERE k IN ('ant', 'cat') ORDER BY k FOR UPDATE; }
step b_lock_join { SELECT id, n FROM t JOIN (VALUES ('ant'), ('cat')) v (key) ON k = key ORDER BY k FOR UPDATE OF t; }
step b_bee { UPDATE t SET n = n * 2 WHERE k = 'bee' RETURNING id, n; }
step b_bee_and_more { DELETE FROM t WHERE k IN ('bee', 'cub') RETURNING id; }
step b_second_bee { INSERT INTO t VALUES (2, 4, 'cub'); }
step b_take { SELECT k FROM t ORDER BY k LIMIT 1 FOR UPDATE SKIP LOCKED; }
step b_nowait
{
	SELECT (regress.outcome(format('SELECT FROM t WHERE k = %L FOR SHARE NOWAIT', key))).result
	FROM unnest(ARRAY['ant', 'bee']) key;
}
step b_skip_join { SELECT k FROM t JOIN (VALUES ('ant'), ('bee'), ('cat')) v (key) ON k = key FOR UPDATE OF t SKIP LOCKED; }
step b_take_by_n { SELECT k FROM t ORDER BY n LIMIT 1 FOR UPDATE SKIP LOCKED; }
step b_skip_by_n { SELECT k FROM t JOIN (VALUES (10), (20), (30)) v (n) USING (n) FOR UPDATE OF t SKIP LOCKED; }
step b_begin { BEGIN; SELECT count(*) FROM t; }
step b_commit { COMMIT; }
step b_prepare { PREPARE add AS UPDATE t SET n = n + 1 WHERE k = 'ant' RETURNING n; EXECUTE add; EXECUTE add; }
step b_execute { EXECUTE add; }

# The row is followed to its new row key, and its conditions are checked again.
permutation a_renumber b_double a_commit
permutation a_plain b_plain a_renumber b_double a_commit
permutation a_renumber b_join a_commit
permutation a_plain b_plain a_renumber b_join a_commit
permutation a_renumber b_lock a_commit
permutation a_plain b_plain a_renumber b_lock a_commit
permutation a_renumber b_lock_join a_commit
permutation a_plain b_plain a_renumber b_lock_join a_commit
permutation a_rename b_lock a_commit
permutation a_plain b_plain a_rename b_lock a_commit
permutation b_repeatable a_renumber b_lock a_commit
permutation a_plain b_plain b_repeatable a_renumber b_lock a_commit

# No partitioned table follows a row to another partition.
permutation a_move b_lock a_commit
permutation a_move b_join a_commit

# A row key changes between the entries and the shard's snapshot.
permutation a_hold a_renumber_bee b_pause b_bee a_commit
permutation a_plain b_plain a_renumber_bee b_bee a_commit
permutation b_second_bee a_hold a_renumber_bee b_pause b_bee_and_more a_commit

# A queue hands out each job once, and locks no more than it hands out.
permutation a_take_two b_take b_nowait b_skip_join a_commit
permutation a_plain b_plain a_take_two b_take b_nowait b_skip_join a_commit
permutation a_take_two b_begin a_finish a_commit b_take b_commit
permutation a_plain b_plain a_take_two b_begin a_finish a_commit b_take b_commit

# It does not wait where no index helps, either.
permutation a_take_two b_take_by_n b_skip_by_n a_commit
permutation a_plain b_plain a_take_two b_take_by_n b_skip_by_n a_commit

# A partition changes while a plan that was kept for it waits for its lock.
permutation b_prepare a_trigger b_execute a_commit
