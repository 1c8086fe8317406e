# Commands that remove a partition, or its rows, race with those who rely on it.
# One that adds a partition races with a cursor.

setup
{
	SET client_min_messages = warning;
	CREATE TABLE r (s int NOT NULL, id int PRIMARY KEY, note text) PARTITION BY LIST (s);
	CREATE TABLE r1 PARTITION OF r FOR VALUES IN (1);
	CREATE TABLE middle PARTITION OF r FOR VALUES IN (2, 3) PARTITION BY LIST (s);
	CREATE TABLE r2 PARTITION OF middle FOR VALUES IN (2);
	CREATE TABLE r4 PARTITION OF r FOR VALUES IN (4);
	CREATE TABLE r3 (LIKE r);
	INSERT INTO r VALUES (1, 1, 'old'), (2, 2, 'old'), (4, 4, 'old');
	INSERT INTO r3 VALUES (3, 3, 'old');
	INSERT INTO r SELECT 1, i FROM generate_series(100, 2000) i;
	ANALYZE r;
}
teardown { DROP TABLE IF EXISTS kids, r, r2, r3, r4; }

session a
setup { BEGIN; }
step a_move { UPDATE r SET s = 4 WHERE id = 1; }
step a_attach { ALTER TABLE middle ATTACH PARTITION r3 FOR VALUES IN (3); INSERT INTO kids VALUES (3); }
step a_disown { DELETE FROM kids; }
step a_delete { DELETE FROM r WHERE id = 4; }
step a_detach { ALTER TABLE middle DETACH PARTITION r2; }
step a_drop { DROP TABLE r2; }
step a_add { ALTER TABLE middle ATTACH PARTITION r3 FOR VALUES IN (3); }
step a_read { SELECT count(*) FROM r; }
step a_commit { COMMIT; }

session b
step b_refer { CREATE TABLE kids (id int REFERENCES r); INSERT INTO kids VALUES (1); }
step b_detach { ALTER TABLE r DETACH PARTITION r4 CONCURRENTLY; }
step b_truncate { TRUNCATE r3; }
step b_insert { INSERT INTO r VALUES (1, 2, 'new') RETURNING *; }
step b_upsert { INSERT INTO r VALUES (1, 2, 'new') ON CONFLICT (id) DO UPDATE SET note = 'updated' RETURNING *; }

session c
step c_open
{
	BEGIN;
	DECLARE c CURSOR FOR SELECT i, (SELECT note FROM r WHERE id = i) FROM (VALUES (1), (3), (2)) v (i);
	FETCH c;
}
step c_fetch { FETCH ALL c; }
step c_close { ROLLBACK; }
step c_upsert { INSERT INTO r VALUES (1, 4, 'new') ON CONFLICT (id) DO UPDATE SET note = 'updated' RETURNING *; }

# A parent arrives while the command waits.
permutation b_refer a_move b_detach a_commit
permutation b_refer a_attach b_truncate a_commit

# Its wait holds up no writer that goes from the children to their parent.
permutation b_refer a_disown b_detach a_delete a_commit

# A key leaves with its partition while a writer waits for that.
permutation a_detach b_insert a_commit
permutation a_detach b_upsert a_commit
permutation a_drop b_insert a_commit
permutation a_drop b_upsert a_commit

# Its row is out of sight from the start of a concurrent DETACH.
permutation a_read b_detach c_upsert a_commit

# A statement keeps the partitions that it began with, or fails.
permutation c_open a_add a_commit c_fetch c_close
permutation c_open a_drop a_commit c_fetch c_close
