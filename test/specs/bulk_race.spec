# Statements that insert many rows claim their keys together, and still wait for
# another writer of one of them, as with a B-tree.

setup
{
	CREATE TABLE many (id int, n int, PRIMARY KEY (id)) PARTITION BY HASH (id);
	CREATE TABLE many0 PARTITION OF many FOR VALUES WITH (MODULUS 2, REMAINDER 0);
	CREATE TABLE many1 PARTITION OF many FOR VALUES WITH (MODULUS 2, REMAINDER 1);
	CREATE UNIQUE INDEX many_n ON many USING global (n);
}
teardown { DROP TABLE many; }

session a
setup { BEGIN; }
step a_one { INSERT INTO many VALUES (0, 70); }
step a_many { INSERT INTO many SELECT i, i FROM generate_series(1, 100) i; }
step a_fill { INSERT INTO many SELECT i, i FROM generate_series(1, 100) i; COMMIT; BEGIN; }
step a_delete { DELETE FROM many; }
step a_truncate { TRUNCATE many; }
step a_commit { COMMIT; }
step a_rollback { ROLLBACK; }

session b
step b_one { INSERT INTO many VALUES (1000, 70); }
step b_many { INSERT INTO many SELECT 1000 + i, i FROM generate_series(70, 200) i; }
teardown { SELECT (SELECT count(*) FROM many) AS rows, count(*) AS faults FROM global_index.verify('many_n'); }

permutation a_one b_many a_commit
permutation a_one b_many a_rollback
permutation a_many b_one a_commit
permutation a_many b_many a_commit
permutation a_many b_many a_rollback

# What is left of earlier rows counts only until they are surely gone.
permutation a_fill a_delete b_many a_commit
permutation a_fill a_delete b_many a_rollback
permutation a_fill a_truncate a_many a_commit b_many
permutation a_fill a_truncate a_commit b_many
