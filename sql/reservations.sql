--
-- Reservations, sharded by allocation bucket, from start to finish: a partial
-- covering index on two index servers, a hot issuer found and split, a bucket
-- moved, and the watermark read.
--
SELECT count(add_shard(name)) FROM unnest('{ix0, ix1}'::text[]) name;

\set columns 'bucket int NOT NULL, id bigint NOT NULL, issuer_id int, desk_id int, notional numeric, status text'
\set table 'CREATE TABLE reservation (' :columns ', PRIMARY KEY (bucket, id))'
SELECT count(on_shard('shard' || n, :'table')) FROM generate_series(1, 3) n;
CREATE TABLE reservation (:columns) PARTITION BY LIST (bucket);
CREATE FOREIGN TABLE bucket1 PARTITION OF reservation FOR VALUES IN (1)
	SERVER shard1 OPTIONS (table_name 'reservation', batch_size '500');
CREATE FOREIGN TABLE bucket2 PARTITION OF reservation FOR VALUES IN (2)
	SERVER shard2 OPTIONS (table_name 'reservation', batch_size '500');
CREATE SCHEMA twin;
CREATE TABLE twin.reservation (:columns);

SELECT same($$INSERT INTO reservation
			  SELECT 1 + id % 2, id, CASE WHEN id % 7 < 2 THEN 7 ELSE 100 + id % 199 END, id % 12,
					 1000 * (1 + id % 50), CASE WHEN id % 5 < 3 THEN 'open' ELSE 'closed' END
			  FROM generate_series(1, 4000) id$$);
ANALYZE reservation;
CREATE INDEX reservation_open ON reservation USING global (issuer_id, status)
	INCLUDE (desk_id, notional)
	WITH (servers = 'ix0, ix1', hash_columns = 'issuer_id', direct_writes = accept)
	WHERE status = 'open';
CALL wait_ready();

-- An issuer's open reservations come from one index server, and no shard
CREATE VIEW exposure AS
SELECT issuer, contacted(query), same(query)
FROM unnest('{7, 150}'::int[]) issuer,
	 format($$SELECT count(*), sum(notional), count(DISTINCT desk_id) FROM reservation
			  WHERE issuer_id = %s AND status = 'open'$$, issuer) query;
TABLE exposure;

-- The hot issuer is found, and then loads both servers evenly
SELECT key, entries, ways FROM global_index.hot_keys('reservation_open', 1);
CREATE FUNCTION book(first int) RETURNS TABLE (server_name text, writes bigint) LANGUAGE plpgsql AS $$
DECLARE
	before bigint[] := ARRAY(SELECT p.writes FROM global_index.index_partitions p ORDER BY index_partition);
BEGIN
	ASSERT same(format($q$INSERT INTO reservation SELECT 1 + id %% 2, id, 7, 1, 500, 'open'
						  FROM generate_series(%s, %1$s + 399) id$q$, first)) = 'changed 400';
	RETURN QUERY SELECT p.server_name, p.writes - before[index_partition + 1] FROM global_index.index_partitions p;
END $$;
SELECT * FROM book(5001);
SELECT global_index.split_key('reservation_open', '[7]', 2);
SELECT * FROM book(6001);
SELECT key, entries, writes, ways FROM global_index.hot_keys('reservation_open', 1);
SELECT same($$UPDATE reservation SET status = 'closed' WHERE issuer_id = 7 AND status = 'open' AND desk_id = 3$$);
SELECT same($$UPDATE reservation SET notional = notional + 1 WHERE issuer_id = 150$$);
TABLE exposure;

-- Bucket 2 is copied to another shard, and pointed there
CREATE FOREIGN TABLE bucket2_copy (:columns) SERVER shard3 OPTIONS (table_name 'reservation', batch_size '500');
INSERT INTO bucket2_copy TABLE bucket2;
ALTER SERVER shard2 OPTIONS (SET dbname 'regress_shard_shard3');
SELECT same($$SELECT count(*) FROM reservation WHERE issuer_id = 7 AND status = 'open'$$);
SELECT same($$INSERT INTO reservation VALUES (2, 9000, 7, 5, 42, 'open')$$);
CALL wait_applied();
TABLE exposure;
SELECT partition_name, state, owner_epoch FROM global_index.watermarks ORDER BY 1;

-- Compliance learns how current the answer is, also after a write on a shard
SELECT on_shard('shard3', $$UPDATE reservation SET status = 'closed' WHERE id = 9000$$);
UPDATE twin.reservation SET status = 'closed' WHERE id = 9000;
SELECT clock_timestamp() AS asked \gset
SELECT global_index.wait_for('reservation_open', global_index.token(), '60s');
SELECT global_index.watermark('reservation_open') BETWEEN :'asked' AND clock_timestamp() AS current;
TABLE exposure;
SELECT faults();
