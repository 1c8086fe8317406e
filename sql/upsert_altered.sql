--
-- A session's upserts follow a column whose type has changed on the shards.
--
\pset tuples_only on
\pset format unaligned
SET client_min_messages = warning;
CALL make_t('mixed');
-- PostgreSQL 18 cannot change the type of a column that a partition was created with a key on.
DROP TABLE t1;
CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
ALTER TABLE t1 ADD PRIMARY KEY (s, id);
CALL on_shards('ALTER TABLE t ADD weight real');
ALTER TABLE t ADD weight real;
CREATE UNIQUE INDEX g ON t USING global (k);
CALL wait_ready();
-- Updates one row, and inserts two.
CREATE PROCEDURE upsert(first_id int) LANGUAGE sql AS $$
	INSERT INTO t (s, id, k, weight)
	SELECT 2, first_id + i, CASE i WHEN 0 THEN 'bee' ELSE 'k' || first_id + i END, 1.23456789012
	FROM generate_series(0, 2) i
	ON CONFLICT (k) DO UPDATE SET weight = excluded.weight
$$;
CALL upsert(10);
CALL upsert(20);
CALL on_shards('ALTER TABLE t ALTER weight TYPE double precision');
ALTER TABLE t ALTER weight TYPE double precision;
CALL wait_applied();
CALL upsert(30);
SELECT id, k, weight FROM t WHERE id = 2 OR id > 30 ORDER BY id;

-- A row that moves is deleted by a row key of the new type.
CREATE PROCEDURE move(text) LANGUAGE sql AS $$
	INSERT INTO t (s, id, k) VALUES (1, 0, $1) ON CONFLICT (k) DO UPDATE SET s = 1
$$;
CALL move('k11');
CALL move('k12');
CALL on_shards('ALTER TABLE t ALTER id TYPE bigint');
ALTER TABLE t ALTER id TYPE bigint;
UPDATE t SET id = 5000000000 WHERE k = 'k21';
CALL move('k21');
SELECT s, id FROM t WHERE k = 'k21';

-- A shard tells where it has put a row also if nothing is to be updated.
INSERT INTO t (s, id, k) VALUES (3, 90, 'placed') ON CONFLICT DO NOTHING RETURNING ctid::text::point <@ box '(0,1),(9,999)';
