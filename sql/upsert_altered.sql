--
-- A session's upserts follow a column whose type has changed on the shards.
--
\pset tuples_only on
\pset format unaligned
SET client_min_messages = warning;
CALL make_t('mixed');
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
