# A routed statement locks a local partition only after taking its snapshot, to
# which the partition is empty if it has been truncated or rewritten meanwhile.

setup
{
	CREATE ACCESS METHOD heap2 TYPE TABLE HANDLER heap_tableam_handler;
	CREATE TABLE makers (id int PRIMARY KEY);
	INSERT INTO makers VALUES (1), (2);
	CREATE TABLE r (s int, id int, k text, maker int REFERENCES makers ON DELETE CASCADE, note text,
		PRIMARY KEY (s, id)) PARTITION BY LIST (s);
	CREATE TABLE r1 PARTITION OF r FOR VALUES IN (1);
	CREATE TABLE r2 PARTITION OF r FOR VALUES IN (2);
	INSERT INTO r SELECT 1 + i % 2, i, 'k' || i, CASE i WHEN 2 THEN 1 ELSE 2 END, 'old'
	FROM generate_series(1, 1000) i;
	CREATE UNIQUE INDEX r_k ON r USING global (k);
	CREATE INDEX r_maker ON r USING global (maker);
	CREATE TABLE models (k text REFERENCES r (k));
	CREATE FUNCTION empty_r1() RETURNS text LANGUAGE plpgsql AS $$ BEGIN TRUNCATE r1; RETURN 'k2'; END $$;
	ANALYZE r;
}
teardown { DROP TABLE models, r, makers; DROP FUNCTION empty_r1; DROP ACCESS METHOD heap2; }

session a
setup { BEGIN; }
step a_reload { TRUNCATE r1; INSERT INTO r VALUES (2, 2, 'k2', 1, 'new'); }
step a_rewrite { ALTER TABLE r1 SET ACCESS METHOD heap2; }
step a_restore { ALTER TABLE r1 SET ACCESS METHOD heap; }
step a_cluster { CLUSTER r1 USING r1_pkey; }
step a_commit { COMMIT; }

session b
step b_read { SELECT s, note FROM r WHERE k = 'k2'; }
step b_lock { SELECT s, note FROM r WHERE k = 'k2' FOR UPDATE; }
step b_update { UPDATE r SET note = note || '!' WHERE k = 'k2' RETURNING s, note; }
step b_cascade { DELETE FROM makers WHERE id = 1; SELECT count(*) FROM r WHERE k = 'k2'; }
step b_duplicate { INSERT INTO r VALUES (2, 0, 'k2'); }
step b_refer { INSERT INTO models VALUES ('k2'); }
step b_own { PREPARE note(text) AS SELECT note FROM r WHERE k = $1; EXECUTE note(empty_r1()); }
step b_join { SELECT x.note, y.note FROM r x, r y WHERE x.k = 'k1' AND y.k = 'k2'; }

# These start over with a new snapshot.
permutation a_reload b_read a_commit
permutation a_reload b_lock a_commit
permutation a_reload b_update a_commit
permutation a_rewrite a_restore b_read a_commit
permutation a_rewrite b_cascade a_commit
permutation a_rewrite b_duplicate a_commit
permutation a_rewrite b_refer a_commit

# That would be in vain after a command of the transaction's own.
permutation a_commit b_own

# A query that has read other rows cannot, and need not after CLUSTER.
permutation a_reload b_join a_commit
permutation a_cluster b_join a_commit
