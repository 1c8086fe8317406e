# A child races with changes to its parent.  Each race is run on one plain table,
# on local partitions and on shards, which show the same unless a comment says
# otherwise.

setup
{
	DO $$ BEGIN
	IF to_regclass('layout') IS NULL THEN
		PERFORM on_shard('shard' || s, 'CREATE TABLE parent (s int, id int PRIMARY KEY, k int, n int)')
		FROM generate_series(1, 2) s;
		CREATE TABLE layout AS SELECT 'plain' AS name;
		CREATE SCHEMA plain CREATE TABLE parent (s int, id int PRIMARY KEY, k int UNIQUE, n int);
		SET LOCAL client_min_messages = warning;
		CREATE SCHEMA local;
		CREATE TABLE local.parent (s int, id int PRIMARY KEY, k int UNIQUE, n int, UNIQUE (s, id)) PARTITION BY LIST (s);
		CREATE TABLE local.p1 PARTITION OF local.parent FOR VALUES IN (1);
		CREATE TABLE local.p2 PARTITION OF local.parent FOR VALUES IN (2);
		CREATE SCHEMA shards;
		CREATE TABLE shards.parent (s int, id int, k int, n int) PARTITION BY LIST (s);
		CREATE FOREIGN TABLE shards.p1 PARTITION OF shards.parent FOR VALUES IN (1)
			SERVER shard1 OPTIONS (schema_name 'public', table_name 'parent');
		CREATE FOREIGN TABLE shards.p2 PARTITION OF shards.parent FOR VALUES IN (2)
			SERVER shard2 OPTIONS (schema_name 'public', table_name 'parent');
		ALTER TABLE shards.parent ADD UNIQUE (k);
		CREATE TABLE plain.child (k int REFERENCES plain.parent (k));
		CREATE TABLE local.child (k int REFERENCES local.parent (k));
		CREATE TABLE shards.child (k int REFERENCES shards.parent (k));
		CREATE PROCEDURE regress.pick() LANGUAGE sql
			AS $f$SELECT set_config('search_path', name || ', public, regress', false) FROM public.layout$f$;
		CREATE PROCEDURE regress.fill(which text) LANGUAGE plpgsql AS $f$
		BEGIN
			UPDATE public.layout SET name = which;
			CALL regress.pick();
			DELETE FROM child;
			DELETE FROM parent;
			INSERT INTO parent SELECT 1, i, i, 0 FROM generate_series(1, 100) i;
		END $f$;
	END IF;
	END $$;
}
setup { CALL wait_ready(); }

session p
step plain { CALL fill('plain'); }
step local { CALL fill('local'); }
step shards { CALL fill('shards'); }
step p_rc { BEGIN; CALL pick(); }
step p_rr { BEGIN ISOLATION LEVEL REPEATABLE READ; CALL pick(); }
step p_delete { DELETE FROM parent WHERE id = 1; }
step p_impatient { SET LOCAL global_index.claim_timeout = 10; }
step p_delete_last { DELETE FROM parent WHERE id = 100; }
step p_rekey { UPDATE parent SET k = 0 WHERE id = 1; }
step p_forget { ALTER TABLE local.p1 SET (fillfactor = 100); }
step p_upsert { INSERT INTO parent VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET k = 0; }
step p_native { INSERT INTO parent VALUES (1, 1) ON CONFLICT (s, id) DO UPDATE SET k = 0; }
step p_other { UPDATE parent SET n = 1 WHERE id = 1; }
step p_move { UPDATE parent SET s = 2 WHERE id = 1; }
step p_detach { ALTER TABLE parent DETACH PARTITION p1; }
step p_idle { }
step p_commit { COMMIT; }
step p_rollback { ROLLBACK; }

session c
step c_rc { BEGIN; CALL pick(); }
step c_rr { BEGIN ISOLATION LEVEL REPEATABLE READ; CALL pick(); }
step c_ser { BEGIN ISOLATION LEVEL SERIALIZABLE; CALL pick(); }
step c_insert { INSERT INTO child VALUES (1); }
step c_many { INSERT INTO child SELECT generate_series(1, 100); }
step c_share { SELECT k FROM parent WHERE k = 1 FOR KEY SHARE; }
step c_commit { COMMIT; }

# The child comes first
permutation plain p_rc c_rc c_insert p_other p_delete c_commit p_commit
permutation local p_rc c_rc c_insert p_other p_delete c_commit p_commit
permutation shards p_rc c_rc c_insert p_other p_delete c_commit p_commit
permutation plain p_rr c_rr c_insert p_rekey c_commit p_commit
permutation local p_rr c_rr c_insert p_rekey c_commit p_commit
permutation shards p_rr c_rr c_insert p_rekey c_commit p_commit
permutation plain p_rc c_rc c_many p_delete_last c_commit p_commit
permutation local p_rc c_rc c_many p_delete_last c_commit p_commit
permutation shards p_rc c_rc c_many p_delete_last c_commit p_commit

# The parent comes first
permutation plain p_rc c_rc p_rekey c_insert p_commit c_commit
permutation local p_rc c_rc p_rekey c_insert p_commit c_commit
permutation shards p_rc c_rc p_rekey c_insert p_commit c_commit
permutation plain p_rc c_rc p_delete c_insert p_rollback c_commit
permutation local p_rc c_rc p_delete c_insert p_rollback c_commit
permutation shards p_rc c_rc p_delete c_insert p_rollback c_commit

# With a fixed snapshot.  Shards are seen as they are now, and give 23503.
permutation plain p_rc c_ser p_delete c_insert p_commit c_commit
permutation local p_rc c_ser p_delete c_insert p_commit c_commit
permutation shards p_rc c_ser p_delete c_insert p_commit c_commit

# A change of another column disturbs no snapshot
permutation plain p_rc c_rr p_other p_commit c_insert c_commit
permutation local p_rc c_rr p_other p_commit c_insert c_commit
permutation shards p_rc c_rr p_other p_commit c_insert c_commit

# A row that moves is found again.  Unlike on one table, the child waits for it.
permutation plain p_rc c_rc p_move c_insert p_commit c_commit
permutation local p_rc c_rc p_move c_insert p_commit c_commit
permutation plain p_rc c_rr p_move p_commit c_insert c_commit
permutation local p_rc c_rr p_move p_commit c_insert c_commit

# FOR KEY SHARE holds the key, and nothing else
permutation plain p_rc c_rc c_share p_other p_rekey c_commit p_commit
permutation local p_rc c_rc c_share p_other p_rekey c_commit p_commit
permutation plain p_rc c_rc p_rekey c_share p_commit c_commit
permutation local p_rc c_rc p_rekey c_share p_commit c_commit

# The same in a partition that the statement reaches only as it runs
permutation plain p_rc c_rc c_share p_upsert c_commit p_commit
permutation local p_forget p_rc c_rc c_share p_native c_commit p_commit
permutation plain p_rc c_rc p_upsert c_insert p_commit c_commit
permutation local p_forget p_rc c_rc p_native c_insert p_commit c_commit

# A partition is detached
permutation local p_rc c_rc c_insert p_detach c_commit p_commit
permutation shards p_rc c_rc c_insert p_detach c_commit p_commit

# A wait that could be part of a cycle through a shard comes to an end
permutation shards p_rc c_rc c_insert p_impatient p_delete(*) p_idle c_commit p_commit
